import { randomBytes } from "node:crypto";
import tls from "node:tls";
import { http } from "msw";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseConfig } from "../../../src/config/load.ts";
import { withProject } from "../../../src/open.ts";
import { connectTo, queryOn } from "../../support/database.ts";
import { setting } from "../../support/lake.ts";
import { startTlsFront } from "../../support/tls-front.ts";
import { json } from "../../support/workspace/http.ts";
import { ENDPOINT, startWorkspace } from "../../support/workspace/mock.ts";

/** Lakebase in small: Postgres behind TLS, where only the credential that was issued last is valid. */
async function startLakebase({ trusted = true, certifiedFor = "127.0.0.1" } = {}) {
  const postgres = new URL(setting("COLDTIER_TEST_POSTGRES_ADMIN"));
  const state = { asleepFor: 0, issued: 0, role: `user_${randomBytes(4).toString("hex")}@example.com` };

  const { port, cert } = await startTlsFront(postgres, { certifiedFor, accepts: () => state.asleepFor-- <= 0 });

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

  for (const [name, value] of Object.entries({ ...mock.env, PGPORT: port })) vi.stubEnv(name, `${value}`);
  const original = tls.connect;
  if (trusted) vi.spyOn(tls, "connect").mockImplementation((options) => original({ ...options, ca: cert }));
  onTestFinished(async () => {
    vi.restoreAllMocks();
    vi.unstubAllEnvs();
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

const ask = (statement: string) =>
  withProject({ config }, async (project) => queryOn(await project.lakebase(), statement));

test("each connection to an endpoint has a fresh credential, as the caller's identity", async () => {
  const lakebase = await startLakebase();
  const rows = await withProject({ config }, async (project) => {
    const postgres = await project.lakebase();
    return postgres.withConnection(async (first) => [
      ...(await first.query("SELECT current_user AS name")),
      ...(await queryOn(postgres, "SELECT current_database() AS name")),
    ]);
  });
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
