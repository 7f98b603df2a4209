import { expect, test } from "vitest";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";

test("objects whose table's name Spark redacts are recognised, with an id and without", async () => {
  const name = "lb__shadow_rollup_hourly_history";
  const { lake, lakehouse, project } = await openArchive({ name, events: inserts(reading(1)) });
  const object = (suffix: string) => ({ ...lake.config.outputSchema, name: `rollup_hourly_${suffix}` });
  expect(await lakehouse.properties(object("archive"))).toMatchObject({
    "coldtier.table": expect.stringContaining("redacted"),
    "coldtier.id": "726f6c6c75705f686f75726c79",
  });
  await lakehouse.query(sql`ALTER TABLE ${qualified(object("archive"))} UNSET TBLPROPERTIES ('coldtier.id')`);
  await lakehouse.query(sql`ALTER VIEW ${qualified(object("current"))} UNSET TBLPROPERTIES ('coldtier.id')`);
  expect((await deployViews(project)).tables).toMatchObject([{ outcome: "unchanged" }]);
});
