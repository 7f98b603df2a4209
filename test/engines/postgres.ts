import { execFileSync, spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import pg from "pg";
import { ENGINES_FOLDER, freePort, LOOPBACK, runTool, type Service, startServer, stopServer } from "./processes.ts";

/** What a new Lakebase project gets. Earlier ones have 17. */
const USUAL = 18;

const SETTINGS = {
  listen_addresses: LOOPBACK,
  unix_socket_directories: "",
  wal_level: "logical",
  max_replication_slots: 100,
  max_connections: 200,
  // No statement may depend on the server's zone.
  timezone: "Asia/Kathmandu",
};

/** Nothing that a test writes has to survive a power cut. */
export const THROWAWAY_DATA = { fsync: "off", full_page_writes: "off" };

/** Nor do its random passwords need a slow hash. The Python jobs' driver, which runs beside Spark, refuses a quick one. */
export const QUICK_LOGINS = { ...THROWAWAY_DATA, scram_iterations: "1" };

/** Postgres refuses to run as root, so root runs it as `nobody`. */
export const account = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : undefined;

/**
 * Starts Postgres on loopback, with its data in a temporary folder. COLDTIER_TEST_POSTGRES connects as a role without
 * superuser that may create databases. COLDTIER_TEST_POSTGRES_ADMIN is the superuser, for the feed.
 */
export async function startPostgres(
  tuning: Record<string, string> = THROWAWAY_DATA,
  version = USUAL,
): Promise<Service> {
  const folder = mkdtempSync(join(tmpdir(), "coldtier-postgres-"));
  const remove = () => rmSync(folder, { recursive: true, force: true });
  try {
    const { env, server } = await startIn(folder, tuning, version);
    return { env, stop: () => stopServer(server, "SIGQUIT").then(remove) };
  } catch (error) {
    remove();
    throw error;
  }
}

const binVariable = (version: number) => `COLDTIER_POSTGRES_BIN${version === USUAL ? "" : `_${version}`}`;

async function startIn(folder: string, tuning: Record<string, string>, version: number) {
  const bin = process.env[binVariable(version)] ?? provision(folder, version);
  const [data, passwordFile] = [join(folder, "data"), join(folder, "password")];
  const [adminPassword, ownerPassword] = [randomBytes(12).toString("hex"), randomBytes(12).toString("hex")];
  writeFileSync(passwordFile, adminPassword);
  if (account) execFileSync("chown", ["-R", `${account.uid}:${account.gid}`, folder]);
  if (!runs(bin)) throw new Error(`${bin}/postgres does not run${account ? " as the user nobody" : ""}.`);

  console.log(`Starting Postgres ${version}`);
  const options = { ...account, cwd: folder };
  const cluster = ["-D", data, "-U", "postgres", "-A", "scram-sha-256", "--pwfile", passwordFile];
  execFileSync(join(bin, "initdb"), [...cluster, "-E", "UTF8", "--no-locale", "--no-sync"], options);
  const port = await freePort();
  const flags = Object.entries({ ...SETTINGS, ...tuning, port }).flatMap(([key, value]) => ["-c", `${key}=${value}`]);
  const log = join(folder, "postgres.log");
  const server = await startServer(join(bin, "postgres"), ["-D", data, ...flags], { ...options, log, port });

  const url = (user: string, password: string) => `postgres://${user}:${password}@${LOOPBACK}:${port}/postgres`;
  const admin = url("postgres", adminPassword);
  try {
    // initdb has hashed the superuser's password without `tuning`.
    await runWhenReady(
      admin,
      `CREATE ROLE owner LOGIN CREATEDB PASSWORD '${ownerPassword}'; ALTER ROLE postgres PASSWORD '${adminPassword}'`,
    );
  } catch (error) {
    await stopServer(server, "SIGQUIT");
    throw error;
  }
  const env = {
    COLDTIER_TEST_POSTGRES: url("owner", ownerPassword),
    COLDTIER_TEST_POSTGRES_ADMIN: admin,
    COLDTIER_TEST_POSTGRES_BIN: bin,
    COLDTIER_TEST_POSTGRES_VERSION: String(version),
  };
  return { env, server };
}

/** Returns the folder of the programs, after installing them if need be. */
export function installPostgres(version = USUAL) {
  const kept = join(ENGINES_FOLDER, `postgres-${version}`);
  if (!existsSync(join(kept, "bin", "postgres"))) install(kept, version, []);
  return join(kept, "bin");
}

/** The same, in a place from which the server's account can run them. */
function provision(folder: string, version: number) {
  const kept = installPostgres(version);
  if (runs(kept)) return kept;
  // The checkout is closed to other users. An install holds its own path, so it is made again rather than copied.
  install(join(folder, "install"), version, ["--always-copy"]);
  return join(folder, "install", "bin");
}

function install(prefix: string, version: number, flags: string[]) {
  console.log(`Installing Postgres ${version}`);
  const where = ["--root-prefix", join(ENGINES_FOLDER, "mamba"), "--prefix", prefix];
  runTool(
    "micromamba",
    [
      "create",
      "--yes",
      "--quiet",
      ...where,
      ...flags,
      "--override-channels",
      "-c",
      "conda-forge",
      `postgresql=${version}`,
    ],
    `micromamba, or the bin folder of Postgres ${version} in ${binVariable(version)}`,
  );
}

const runs = (bin: string) => spawnSync(join(bin, "postgres"), ["--version"], { ...account, cwd: "/" }).status === 0;

/** The server listens a moment before it lets anyone in. */
async function runWhenReady(connectionString: string, statement: string) {
  for (let attempt = 0; ; attempt++) {
    const client = new pg.Client({ connectionString });
    try {
      await client.connect();
      return await client.query(statement);
    } catch (error) {
      if ((error as { code?: string }).code !== "57P03" || attempt === 100) throw error;
      await setTimeout(100);
    } finally {
      await client.end();
    }
  }
}
