import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { deployViews, enableSync, erase, maintain, type Project, reheat, withProject } from "../../../src/index.ts";
import { moverFile } from "../../../src/reheat/job-file.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { startPgBouncer } from "../../engines/pgbouncer.ts";
import { ALL_DAYS, actions, openCold } from "../../support/cold.ts";
import { connectTo, openDatabase, queryOn } from "../../support/database.ts";
import { folderWith } from "../../support/folder.ts";
import { runServerless } from "../../support/serverless.ts";
import { openSession } from "../../support/sessions.ts";

const POOLED = { code: "LAKEBASE_POOLED", hint: expect.stringContaining("direct host") };
const POOL_SIZE = 3;

async function openPooler(direct: string | undefined, settings: Record<string, string | number>) {
  const { url, stop } = await startPgBouncer(String(direct), settings);
  onTestFinished(stop);
  return url;
}

/** What each of the pool's sessions has for a setting that coldtier changes. It also fills the pool. */
async function settingsInPool(url: string) {
  const found: string[] = [];
  const clients = await Promise.all(Array.from({ length: POOL_SIZE }, () => openSession(url)));
  for (const client of clients) {
    await client.query("BEGIN");
    found.push((await client.query("SHOW row_security")).rows[0].row_security);
  }
  for (const client of clients) await client.query("COMMIT");
  return found;
}

const UNTOUCHED = Array(POOL_SIZE).fill("on");

test.for([
  { roundRobin: 0, others: 0 },
  { roundRobin: 1, others: 0 },
  { roundRobin: 0, others: 2 },
  { roundRobin: 1, others: 6 },
])("a pooler in transaction mode is refused before anything is set (%o)", async ({ roundRobin, others }) => {
  const database = await openDatabase();
  onTestFinished(database.close);
  const url = await openPooler(database.url, {
    pool_mode: "transaction",
    default_pool_size: POOL_SIZE,
    server_round_robin: roundRobin,
  });
  await settingsInPool(url);
  let isBusy = true;
  const traffic = Array.from({ length: others }, async () => {
    const client = await openSession(url);
    while (isBusy) await client.query("SELECT pg_sleep(random() / 200)");
  });
  const outcomes: unknown[] = [];
  for (let attempt = 0; attempt < 10; attempt++)
    outcomes.push(await queryOn(await connectTo(url), "SELECT").catch((error) => error));
  isBusy = false;
  await Promise.all(traffic);
  expect(outcomes).toMatchObject(Array(10).fill(POOLED));
  expect(await settingsInPool(url)).toEqual(UNTOUCHED);
});

test("no command that writes goes on past a pooler, and nor does the job", async () => {
  const cold = await openCold();
  const url = await openPooler(cold.url, { pool_mode: "transaction", default_pool_size: POOL_SIZE });
  await cold.run("INSERT INTO metrics VALUES (now(), 'd1', 1)");
  await cold.feed.flush();
  const config = { ...cold.project.config, lakebase: { url } };
  const commands: Record<string, (project: Project) => Promise<unknown>> = {
    deployViews,
    maintain,
    enableSync: (project) => enableSync(project, { table: "metrics" }),
    reheat: (project) => reheat(project, ALL_DAYS),
    erase: (project) => erase(project, { match: { device: ["d1"] } }),
  };
  for (const [name, command] of Object.entries(commands)) {
    const run = withProject({ config }, (project) => command({ ...project, lakehouse: cold.project.lakehouse }));
    await expect(run, name).rejects.toMatchObject(POOLED);
  }
  expect(await cold.lakehouse.query(sql`SELECT 1 FROM lake.cold.metrics_archive`)).toHaveLength(192);

  const file = join(folderWith({ "task.py": moverFile(config, []) }), "task.py");
  await expect(runServerless(file, ["evict"], { PGPASSWORD: new URL(url).password })).rejects.toThrow(/direct host/);
  expect(await settingsInPool(url)).toEqual(UNTOUCHED);
});

test("a pooler in session mode, whose backend keys are made up too, is worked through", async () => {
  const cold = await openCold();
  const url = await openPooler(cold.url, { pool_mode: "session" });
  const lakebase = await connectTo(url);
  const project = { ...cold.project, lakebase: async () => lakebase };
  expect(actions(await cold.reheat({}, project))).toEqual(Array(4).fill("load 48"));

  const file = join(folderWith({ "task.py": moverFile({ ...project.config, lakebase: { url } }, []) }), "task.py");
  const { stdout } = await runServerless(file, ["evict"], { PGPASSWORD: new URL(url).password });
  expect(stdout).toContain("the lease has not ended");
});
