import { describe, expect, test } from "vitest";
import { evict } from "../../../src/index.ts";
import { literal, type Sql, sql } from "../../../src/sql/fragment.ts";
import { actions, type Cold, openCold } from "../../support/cold.ts";
import { EVERY_TYPE_ROWS, everyType } from "../../support/every-type.ts";
import { ENGINES } from "../../support/lake.ts";

test("every type comes back value for value, and can be matched", async () => {
  const cold = await openCold({ ...everyType({ parsed: true }), lake: ENGINES });
  const match = {
    flag: ["true"],
    big: ["9007199254740993", "9007199254740992"],
    single: ["0.1"],
    double: ["0.30000000000000004", "NaN", "-Infinity"],
    price: ["1.5"],
    note: [""],
    mood: ["fine"],
    id: ["00000000-0000-0000-0000-000000000000"],
    bytes: ["\\x"],
    day: ["0001-01-01"],
    local: ["0001-01-01"],
    moment: ["1800-01-01T00:00:00.000001"],
    padded: ["a"],
  };
  await cold.reheat({ match });
  await cold.expectRows(1, "flag");
  await expect(cold.reheat({ dryRun: true, match: { doc: ["null"] } })).rejects.toThrow(
    /cannot compare values of type jsonb/,
  );

  expect(actions(await cold.reheat({ to: "2024-03-03" }))).toEqual(["reload 6", "load 6"]);
  await cold.expectRows(EVERY_TYPE_ROWS);

  // Without the types that Postgres must parse, rows are copied straight into the partition and checked there.
  await evict(cold.project, { all: true, force: true });
  const drops = ["unbounded", "doc", "tags", "grid", "padded", "span", "address"].map((name) => `DROP ${name}`).join();
  await cold.run(`ALTER TABLE metrics ${drops}; ALTER TABLE original ${drops}`);
  expect(actions(await cold.reheat({ to: "2024-03-03" }))).toEqual(["load 6", "load 6"]);
  await cold.expectRows(EVERY_TYPE_ROWS);
});

/** Changes the table and its copy, and restarts the sync, so that the cold rows stay in the archive as they were. */
async function alter(cold: Cold, change: string) {
  await cold.run(`
    SELECT lakets.disable_sync('metrics');
    ALTER TABLE metrics ${change}; ALTER TABLE original ${change};
    SELECT lakets.enable_sync('metrics');
    INSERT INTO metrics (time) VALUES (now())`);
  // The feed starts a history only for a table that has a row.
  await cold.feed.flush();
  await cold.run("DELETE FROM metrics WHERE time > '2025-01-01Z'");
}

describe("a column", () => {
  test("that the archive lacks takes its default, and a generated one is left to Postgres", async () => {
    const cold = await openCold();
    await alter(cold, "ADD site text DEFAULT 'north', ADD twice float8 GENERATED ALWAYS AS (value * 2) STORED");
    expect((await cold.reheat()).warnings).toContain("The archive has no column site, so it takes its default.");
    await cold.expectRows(192);

    await cold.archive();
    await cold.reheat();
    await cold.expectRows(192);
  });

  test("that is NOT NULL takes its default in the rows that predate it, and is refused without one", async () => {
    const cold = await openCold();
    await alter(cold, "ADD site text NOT NULL DEFAULT 'north'");
    await cold.run("ALTER TABLE metrics ALTER site DROP DEFAULT");
    await expect(cold.reheat()).rejects.toMatchObject({ code: "COLUMN_UNFILLED" });
    await cold.run("ALTER TABLE metrics ALTER site SET DEFAULT 'north'");
    await cold.archive();
    await cold.reheat();
    await cold.expectRows(192);
  });

  test("that was retyped is filled from its old values, once the archive knows of the change", async () => {
    const cold = await openCold({ tables: { metrics: { converted: { value: "value__v1" } } } });
    await alter(cold, "ALTER value TYPE numeric(10,3)");
    await expect(cold.reheat({ to: "2024-03-02" })).rejects.toMatchObject({ code: "COLUMNS_DIFFER" });

    await cold.run(`
      INSERT INTO lakets_cdf._shadow_metrics VALUES ('2024-03-02Z', 'new', 30.1);
      INSERT INTO original VALUES ('2024-03-02Z', 'new', 30.1)`);
    await cold.archive();
    await cold.reheat({ from: "2024-03-02", match: { value: ["30.1"] } });
    await cold.expectRows(2, "value = 30.1");
    await cold.reheat();
    await cold.expectRows(193);
  });

  test.each(["float8", "text"])("that was dropped and added again as %s does not get its old values", async (type) => {
    const cold = await openCold();
    await alter(cold, "DROP value");
    await cold.archive();
    await alter(cold, `ADD value ${type}`);
    await cold.archive();
    await cold.reheat();
    await cold.expectRows(192, "value IS NULL");
  });
});

/** How the table changes, how a row of the archive does, what the message says, and how the table changes back. */
const REFUSALS: [change: string, damage: Sql, cause: RegExp, undo: string][] = [
  ["ALTER device SET NOT NULL", sql`device = NULL`, /column device .*not-null/, "ALTER device DROP NOT NULL"],
  [
    "ALTER value SET DEFAULT 0",
    sql`device = 'a' || chr(0)`,
    /column device .*NUL character/,
    "ALTER value DROP DEFAULT",
  ],
  ["ADD CONSTRAINT positive CHECK (value >= 0)", sql`value = -1`, /the row .*"positive"/, "DROP CONSTRAINT positive"],
  ["ALTER device TYPE varchar(2)", sql`device = 'd123'`, /column device .*value too long/, "ALTER device TYPE text"],
];

test("a value that Postgres refuses is named with its column and row, and its chunk is not attached", async () => {
  const cold = await openCold();
  const [{ id }] = await cold.lakehouse.query(
    sql`SELECT rowid AS id FROM lake.cold.metrics_archive WHERE value = 30.1`,
  );
  const damageWith = async (damage: Sql) => {
    for (const values of [sql`device = 'd1', value = 30.1`, damage])
      await cold.lakehouse.query(
        sql`UPDATE lake.cold.metrics_archive SET ${values} WHERE rowid = ${literal(Number(id))}`,
      );
  };
  for (const [change, damage, cause, undo] of REFUSALS) {
    await cold.run(`ALTER TABLE metrics ${change}`);
    await damageWith(damage);
    const result = await cold.reheat();
    expect(actions(result), change).toEqual(["load 48", "VALUE_REFUSED", "load 48", "load 48"]);
    expect(result.chunks[1]?.problem?.message).toMatch(cause);
    expect(result.chunks[1]?.problem?.message).toMatch(/time=2024-03-02 06:00:00\+00/);
    expect([result.rows, await cold.count("metrics"), await cold.strays()], change).toEqual([144, 144, 0]);
    await evict(cold.project, { all: true, force: true });
    await cold.run(`ALTER TABLE metrics ${undo}`);
  }

  await cold.run("CREATE UNIQUE INDEX ON metrics (time, device)");
  await damageWith(sql`device = 'd2'`);
  expect((await cold.reheat()).chunks[1]?.problem?.message).toMatch(/unique index.*\(2024-03-02 06:00:00\+00, d2\)/);
});
