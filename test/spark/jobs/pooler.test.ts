// Each of these also runs the re-heat job, which needs Spark Connect.
import { join } from "node:path";
import { expect, test } from "vitest";
import { deployViews, enableSync, erase, maintain, type Project, reheat, withProject } from "../../../src/index.ts";
import { moverFile } from "../../../src/reheat/job-file.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { ALL_DAYS, actions, openCold } from "../../support/cold.ts";
import { connectTo } from "../../support/database.ts";
import { folderWith } from "../../support/folder.ts";
import { openPooler, POOL_SIZE, settingsInPool, UNTOUCHED } from "../../support/pooler.ts";
import { runServerless } from "../../support/serverless.ts";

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
    await expect(run, name).rejects.toMatchObject({
      code: "LAKEBASE_POOLED",
      hint: expect.stringContaining("direct host"),
    });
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
