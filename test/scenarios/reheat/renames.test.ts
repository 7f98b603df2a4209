import { expect, test } from "vitest";
import { record } from "../../../src/archive/ledger.ts";
import { readState } from "../../../src/archive/state.ts";
import { deployViews, evict } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { actions, type Cold, openCold } from "../../support/cold.ts";
import { READINGS } from "../../support/world.ts";

const FIRST_DAY = { to: "2024-03-02" };
const LACKS = "ARCHIVE_LACKS_ROWS";

async function openShrunk(options: Parameters<typeof openCold>[0] = {}) {
  const cold = await openCold(options);
  await cold.shrink();
  return cold;
}

/** Migrates without asking Postgres, which makes a rename a drop and an add. */
async function split(cold: Cold) {
  await cold.feed.flush();
  await deployViews({ ...cold.project, config: { ...cold.project.config, lakebase: undefined } });
}

const declaring = ({ targeted }: Cold, renamed: Record<string, string>) => ({
  ...targeted,
  config: { ...targeted.config, tables: new Map([["metrics", { renamed }]]) },
});

test("a lease from before its columns were renamed is renewed, widened and checked, migrated or not", async () => {
  const cold = await openShrunk();
  const matched = { to: "2024-03-03", match: { device: ["d1"] } };
  await cold.reheat(matched);
  await cold.alter("RENAME value TO reading", "RENAME time TO at", "RENAME device TO sensor");
  const renamed = { ...FIRST_DAY, match: { sensor: ["d1"] } };
  expect(actions(await cold.reheat(renamed))).toEqual(["renew 24"]);
  expect(actions(await cold.reheat({ from: "2024-03-03", to: "2024-03-04" }))).toEqual(["load 48"]);

  await cold.archive();
  expect(await cold.reheat(renamed)).toMatchObject({
    chunks: [{ action: "renew", rows: 24 }],
    warnings: [expect.stringContaining("only the matched rows")],
  });
  expect(actions(await cold.reheat({ to: "2024-03-01T06:00" }))).toEqual(["reload 30"]);
  await cold.expectRows(
    103,
    "at < '2024-03-01 06:00Z' OR sensor = 'd1' AND at < '2024-03-03Z' OR at::date = '2024-03-03' OR at > '2025-01-01Z'",
  );

  // The second day's lease still has the old names.
  await cold.lakehouse.query(sql`UPDATE lake.cold.metrics_archive SET reading = 0 WHERE reading IN (30.1, 20.2)`);
  expect((await evict(cold.project, { all: true })).tables.flatMap(actions)).toEqual(["evict 30", LACKS, "evict 48"]);
});

test("columns that have swapped names, or that only the table has renamed, keep their values", async () => {
  const cold = await openCold({
    table: { columns: "time timestamptz NOT NULL, device text, value float8, site text DEFAULT 'north'" },
    fill: READINGS,
  });
  await cold.alter("RENAME device TO spare", "RENAME site TO device", "RENAME spare TO site");
  await cold.run("ALTER TABLE metrics RENAME value TO reading; ALTER TABLE original RENAME value TO reading");
  await cold.reheat();
  await cold.expectRows(192);
});

test("a rename that Postgres cannot vouch for stops a re-heat, until its advice is taken", async () => {
  const cold = await openCold();
  await cold.run(`
    SELECT lakets.disable_sync('metrics');
    ALTER TABLE metrics RENAME value TO reading; ALTER TABLE original RENAME value TO reading;
    SELECT lakets.enable_sync('metrics');
    INSERT INTO metrics VALUES (now()); INSERT INTO original VALUES (now())`);
  await cold.feed.flush();
  const refusal = await cold.reheat({}, cold.targeted).catch((error) => error);
  expect(refusal).toMatchObject({ code: "COLUMN_RENAMED", kind: "check" });
  expect(refusal.hint).toContain('renamed: {"value": "reading"}');
  await takeAdvice(declaring(cold, { value: "reading" }), refusal.hint, "metrics");
  await cold.reheat();
  await cold.expectRows(193);
});

test.each(["", "NOT NULL DEFAULT 0"])("a split column %s never blanks a lease, and a load says so", async (rule) => {
  const columns = `time timestamptz NOT NULL, device text, value float8 ${rule}`;
  const cold = await openShrunk({ table: { columns } });
  await cold.reheat(FIRST_DAY);
  await cold.alter("RENAME value TO reading");
  await split(cold);

  const result = await cold.reheat({ to: "2024-03-03" }, cold.targeted);
  expect(actions(result)).toEqual([LACKS, "load 48"]);
  expect(result.warnings).toEqual([expect.stringMatching(/column value has values that are left behind.*renamed: /)]);
  expect(await cold.rows("metrics WHERE time < '2024-03-02Z'")).toEqual(
    await cold.rows("original WHERE time < '2024-03-02Z'"),
  );

  await takeAdvice(declaring(cold, { value: "reading" }), result.chunks[0]?.problem?.hint, "metrics");
  // A NULL is no value to protect. A default cannot be told from one.
  const mended = await cold.reheat({ to: "2024-03-03", force: rule !== "" });
  expect([actions(mended), mended.warnings]).toEqual([["renew 48", "reload 48"], []]);
  await cold.expectRows(97, "time < '2024-03-03Z' OR time > '2025-01-01Z'");
});

test("a split time column stops a re-heat, which would find no rows", async () => {
  const cold = await openShrunk();
  await cold.alter("RENAME time TO at");
  await cold.archive();
  // As the first release left it.
  const state = await readState(cold.project, "metrics");
  const { generation, columns } = state.definition;
  await cold.lakehouse.query(sql`ALTER TABLE lake.cold.metrics_archive ADD COLUMN "time" TIMESTAMPTZ`);
  await cold.lakehouse.query(
    sql`UPDATE lake.cold.metrics_archive SET "time" = "at", "at" = NULL WHERE value IS NOT NULL`,
  );
  const definition = {
    ...state.definition,
    columns: [{ name: "at", type: "TIMESTAMP", since: generation }, ...columns.slice(1)],
    retired: [{ name: "time", was: "time", type: "TIMESTAMP", since: 1, until: generation }],
  };
  await record(cold.project, { ...state, definition });

  const outcome = await cold.reheat({}, cold.targeted).catch((error) => error);
  expect(outcome.code).toBe("COLUMN_RENAMED");
  await takeAdvice(declaring(cold, { time: "at" }), outcome.hint, "metrics");
  await cold.reheat();
  await cold.expectRows(193);
});

test("values that are left behind get a warning just where the range has them", async () => {
  const cold = await openShrunk({
    table: { columns: "time timestamptz NOT NULL, note text, tags text" },
    fill: `INSERT INTO metrics VALUES ('2024-03-01Z', 'a', NULL), ('2024-03-02Z', NULL, 'b'), ('2024-03-03Z', NULL, NULL)`,
  });
  await cold.alter("DROP note");
  const warningsOn = async (day: number) => {
    const { warnings } = await cold.reheat({ from: `2024-03-0${day}`, to: `2024-03-0${day + 1}`, dryRun: true });
    return warnings.flatMap((warning) => /left behind/.exec(warning) ?? []);
  };
  expect([await warningsOn(1), await warningsOn(2)]).toEqual([["left behind"], []]);
  await cold.archive();
  expect([await warningsOn(1), await warningsOn(2)]).toEqual([["left behind"], []]);
});

test("a branch from before a rename is re-heated into, and its leases are checked against the same archive", async () => {
  const [cold, branch] = [await openShrunk(), await openCold()];
  await cold.alter("RENAME value TO reading");
  await cold.archive();
  const project = { ...cold.project, lakebase: async () => branch.lakebase };
  await cold.reheat({}, project);
  await branch.expectRows(192);
  await cold.lakehouse.query(sql`UPDATE lake.cold.metrics_archive SET reading = 0 WHERE reading = 30.1`);
  expect((await evict(project, { all: true })).tables.flatMap(actions)).toEqual([
    "evict 48",
    LACKS,
    "evict 48",
    "evict 48",
  ]);
});
