import { chownSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { account } from "./postgres.ts";
import { freePort, LOOPBACK, startServer, stopServer } from "./processes.ts";

/** Starts PgBouncer on loopback, in front of the database at `direct`. The result's `url` has the same login. */
export async function startPgBouncer(direct: string, settings: Record<string, string | number>) {
  const url = new URL(direct);
  const folder = mkdtempSync(join(tmpdir(), "coldtier-pgbouncer-"));
  const remove = () => rmSync(folder, { recursive: true, force: true });
  if (account) chownSync(folder, account.uid, account.gid);
  const port = await freePort();
  const [users, file] = [join(folder, "users"), join(folder, "pgbouncer.ini")];
  const all = {
    listen_addr: LOOPBACK,
    listen_port: port,
    unix_socket_dir: "",
    auth_type: "scram-sha-256",
    auth_file: users,
    ...settings,
  };
  const lines = Object.entries(all).map(([key, value]) => `${key} = ${value}\n`);
  writeFileSync(users, `"${url.username}" "${url.password}"\n`);
  writeFileSync(file, `[databases]\n* = host=${url.hostname} port=${url.port}\n[pgbouncer]\n${lines.join("")}`);

  // Debian puts it in /usr/sbin, which only root has on its path.
  const options = { ...account, env: { PATH: `${process.env.PATH}:/usr/sbin` }, log: join(folder, "log"), port };
  const server = await startServer("pgbouncer", [file], options).catch((cause) => {
    remove();
    throw new Error("PgBouncer did not start. These tests need the package pgbouncer.", { cause });
  });
  return { url: Object.assign(url, { port }).href, stop: () => stopServer(server, "SIGKILL").then(remove) };
}
