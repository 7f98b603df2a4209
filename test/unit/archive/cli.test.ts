import { join } from "node:path";
import { expect, test } from "vitest";
import { deletes, inserts, reading } from "../../support/archive.ts";
import { folderWith } from "../../support/folder.ts";
import { createHistory } from "../../support/history.ts";
import { runInProcess } from "../../support/in-process.ts";
import { openLake } from "../../support/lake.ts";

const CONFIG = `
lakehouse: { duckdb: lake.duckdb, history_schema: lake.cdf, output_schema: lake.cold }
tables:
  pruned: { max_removed: 1 }
`;

test("deploy-views and refresh print each run, and their exit codes report the worst table", async () => {
  const cwd = folderWith({ "coldtier.yml": CONFIG });
  const lake = await openLake("embedded", join(cwd, "lake.duckdb"));
  const rows = [reading(1), reading(2)];
  await createHistory(lake, { events: inserts(...rows) });
  await createHistory(lake, { name: "lb__shadow_pruned_history", events: inserts(...rows) });
  await lake.close();
  const run = (line: string) => runInProcess([...line.split(" "), "--config", join(cwd, "coldtier.yml")]);

  expect(await run("deploy-views")).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("create the view lake.cold.metrics_current"),
    stdout: expect.stringMatching(
      /^table +outcome +events read +rows added +rows removed\nmetrics +created +2 +2 +0\n/,
    ),
  });

  const again = await openLake("embedded", join(cwd, "lake.duckdb"));
  const prune = deletes(...rows).map(
    ([, lsn, xid, [time]], index) => `('delete', ${lsn}, ${xid}, '2027-01-01', ${2 + index}, '${time}', 'd1', 1.5)`,
  );
  for (const table of ["metrics", "pruned"]) {
    await again.lakehouse.query({
      render: () => `INSERT INTO lake.cdf.lb__shadow_${table}_history VALUES ${prune}`,
    } as never);
  }
  await again.close();

  expect(await run("refresh")).toMatchObject({
    status: 3,
    stdout: expect.stringMatching(/metrics +done +2 +0 +2\npruned +stopped/),
    stderr: expect.stringMatching(/^error: pruned: The history removes 2 row/),
  });
  await expect(run("refresh --allow-removals --remote")).rejects.toThrow("cannot be used with");
  expect(await run("refresh prunde")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("Did you mean pruned?"),
  });

  const kept = await run("refresh Pruned --keep-removed --json");
  expect([kept.status, JSON.parse(kept.stdout)]).toEqual([
    0,
    { dryRun: false, tables: [{ table: "pruned", outcome: "done", eventsRead: 2, rowsAdded: 0, rowsRemoved: 0 }] },
  ]);
});
