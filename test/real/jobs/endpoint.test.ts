import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import tls from "node:tls";
import { http } from "msw";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseConfig } from "../../../src/config/load.ts";
import { withProject } from "../../../src/open.ts";
import { connectTo, queryOn } from "../../support/database.ts";
import { folderWith } from "../../support/folder.ts";
import { setting } from "../../support/lake.ts";
import { json } from "../../support/workspace/http.ts";
import { ENDPOINT, startWorkspace } from "../../support/workspace/mock.ts";

/** Lakebase in small: Postgres behind TLS, where only the credential that was issued last is valid. */
async function startLakebase({ trusted = true, certifiedFor = "127.0.0.1" } = {}) {
  const folder = folderWith();
  const request = `req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=lakebase -addext subjectAltName=IP:${certifiedFor}`;
  execFileSync("openssl", request.split(" "), { cwd: folder, stdio: "ignore" });
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(folder, name)));
  const postgres = new URL(setting("COLDTIER_TEST_POSTGRES_ADMIN"));
  const state = { asleepFor: 0, issued: 0, role: `user_${randomBytes(4).toString("hex")}@example.com` };

  const front = createServer((socket) =>
    socket.once("data", () => {
      if (state.asleepFor-- > 0) return socket.destroy();
      socket.write("S");
      const secure = new tls.TLSSocket(socket, { isServer: true, key, cert });
      const upstream = connect(Number(postgres.port), postgres.hostname);
      secure.on("error", () => {}).on("close", () => upstream.destroy());
      secure.pipe(upstream.on("error", () => {})).pipe(secure);
    }),
  );
  await once(front.listen(0, "127.0.0.1"), "listening");

  const admin = await connectTo(`${postgres.href}?sslmode=disable`);
  const { role } = state;
  await queryOn(admin, `CREATE ROLE "${role}" LOGIN`);
  const mock = await startWorkspace();
  mock.lakebaseHost = "127.0.0.1";
  mock.use(
    http.get("*/Me", () => json({ userName: state.role })),
    http.post("*/postgres/credentials", async () => {
      const token = `credential-${++state.issued}`;
      await queryOn(admin, `ALTER ROLE "${role}" PASSWORD '${token}'`);
      return json({ token });
    }),
  );

  for (const [name, value] of Object.entries({ ...mock.env, PGPORT: front.address().port }))
    vi.stubEnv(name, `${value}`);
  const original = tls.connect;
  if (trusted) vi.spyOn(tls, "connect").mockImplementation((options) => original({ ...options, ca: cert }));
  onTestFinished(async () => {
    vi.restoreAllMocks();
    vi.unstubAllEnvs();
    front.close();
    mock.close();
    await queryOn(admin, `DROP ROLE "${role}"`);
  });
  return state;
}

const config = parseConfig(
  `lakehouse: { warehouse_id: a1, history_schema: a.b, output_schema: a.c }
lakebase: { endpoint: ${ENDPOINT}, database: postgres }`,
  "coldtier.yml",
);

const ask = (...statements: string[]) =>
  withProject({ config }, async (project) => {
    const rows = [];
    for (const statement of statements) rows.push(...(await queryOn(await project.lakebase(), statement)));
    return rows;
  });

test("each connection to an endpoint has a fresh credential, as the caller's identity", async () => {
  const lakebase = await startLakebase();
  const rows = await ask("SELECT current_user AS name", "SELECT current_database() AS name");
  expect([rows, lakebase.issued]).toEqual([[{ name: lakebase.role }, { name: "postgres" }], 2]);
});

test("a database that is asleep is tried again, and work that has begun is not", async () => {
  const lakebase = await startLakebase();
  lakebase.asleepFor = 2;
  await expect(ask("SELECT pg_terminate_backend(pg_backend_pid())")).rejects.toThrow("terminating connection");
  expect(lakebase.issued).toBe(3);
});

test.each([
  [{ trusted: false }, "self-signed certificate"],
  [{ certifiedFor: "127.0.0.2" }, "does not match"],
])("a certificate that does not verify is refused, whatever PGSSLMODE says (%j)", async (options, message) => {
  await startLakebase(options);
  vi.stubEnv("PGSSLMODE", "no-verify");
  await expect(ask("SELECT 1")).rejects.toThrow(message);
});

test("an identity without a role is told so", async () => {
  const lakebase = await startLakebase();
  lakebase.role = "nobody@example.com";
  await expect(ask("SELECT 1")).rejects.toMatchObject({ hint: expect.stringContaining("has no role on this branch") });
});
