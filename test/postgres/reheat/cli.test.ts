import { type ChildProcess, execFile } from "node:child_process";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { sql } from "../../../src/sql/fragment.ts";
import { actions, openCold } from "../../support/cold.ts";
import { folderWith } from "../../support/folder.ts";
import { gate, openSession, until } from "../../support/sessions.ts";

const MAIN = fileURLToPath(new URL("../../../src/cli/main.ts", import.meta.url));
const REHEAT = ["reheat", "metrics", "--from", "2024-03-01", "--to", "2024-03-05"];

/** The CLI as a process, on a cold world's Postgres and a copy of its DuckDB file. */
async function openCli() {
  const original = join(folderWith(), "lake.duckdb");
  const cold = await openCold({ duckdb: original });
  const folder = folderWith({
    "coldtier.yml": `lakehouse: { duckdb: lake.duckdb, history_schema: lake.cdf, output_schema: lake.cold }\nlakebase: { url: "${cold.url}" }`,
  });
  await cold.lakehouse.query(sql`CHECKPOINT lake`);
  copyFileSync(original, join(folder, "lake.duckdb"));

  function coldtier(...args: string[]) {
    let child: ChildProcess;
    const ended = new Promise<{ code: number | null; stdout: string; stderr: string }>((resolve) => {
      const all = ["--import", "tsx", MAIN, "--config", join(folder, "coldtier.yml"), ...args];
      child = execFile(process.execPath, all, (_, stdout, stderr) => resolve({ code: child.exitCode, stdout, stderr }));
    });
    return Object.assign(ended, { kill: (signal: NodeJS.Signals) => child.kill(signal) });
  }
  return { cold, coldtier };
}

test("the commands print a plan, progress and a result, and exit by what happened", async () => {
  const { cold, coldtier } = await openCli();
  expect((await coldtier("install", "--dry-run")).stdout).toMatch(
    /^BEGIN;.*CREATE TABLE IF NOT EXISTS coldtier\.lease.*COMMIT;\n$/s,
  );
  const ambiguous = await coldtier("reheat", "metrics", "--from", "03/04/2026", "--to", "now");
  expect(ambiguous).toMatchObject({ code: 2, stdout: "", stderr: expect.stringContaining("ambiguous") });

  const plan = await coldtier(...REHEAT, "--match", "device=d1", "--match", "device=a=\x1b[2J", "--dry-run");
  expect(plan.stdout).toMatch(/^2024-03-01 +2024-03-02 +load +24 +~\d kB +\d{4}-\S+Z +cold; part of the chunk$/m);
  expect(plan.stdout).toContain("Dry run: metrics would have 96 re-heated rows in 4 chunks");
  expect(plan.stderr).toMatch(/^warning: metrics: .*only the matched rows/);

  const run = await coldtier(...REHEAT, "--jobs", "2", "--keep", "1h");
  expect(run).toMatchObject({ code: 0, stderr: expect.stringMatching(/^metrics: 192 of 192 rows/m) });
  await cold.expectRows(192);

  await cold.run("UPDATE coldtier.lease SET row_count = 49 WHERE lower(bounds) = '2024-03-04Z'");
  expect(await coldtier("evict", "--all")).toMatchObject({
    code: 3,
    stdout: expect.stringContaining("Evicted 144 rows in 3 chunks."),
    stderr: expect.stringMatching(/^error: metrics: chunk 2024-03-04: The archive no longer holds/),
  });
});

test("kill -9 during a copy and Ctrl-C during a wait for a lock leave whole chunks, and a rerun ends exact", async () => {
  const { cold, coldtier } = await openCli();
  const { reached, open, waiting } = await gate(cold, "value = 60.1");
  const killed = coldtier(...REHEAT, "--jobs", "1");
  await reached();
  killed.kill("SIGKILL");
  await killed;
  await until(async () => (await cold.count(waiting)) === 0);
  await open();
  await cold.expectRows(96, "time < '2024-03-03Z'");
  expect(await cold.strays()).toBe(1);
  expect((await coldtier("evict")).stdout).toMatch(/Dropped the leftover staging table public\.coldtier_\w+_metrics/);

  const holder = await openSession(cold.url);
  await holder.query("BEGIN; LOCK ONLY metrics IN SHARE UPDATE EXCLUSIVE MODE");
  const interrupted = coldtier(...REHEAT);
  await until(() => cold.count("coldtier.staging WHERE is_checked"));
  interrupted.kill("SIGINT");
  expect(await interrupted).toMatchObject({ code: 1, stderr: expect.stringContaining("Interrupted") });
  await holder.query("COMMIT");
  expect(await cold.strays()).toBe(0);

  expect(actions(JSON.parse((await coldtier(...REHEAT, "--json")).stdout))).toEqual([
    "renew 48",
    "renew 48",
    "load 48",
    "load 48",
  ]);
  await cold.expectRows(192);
});
