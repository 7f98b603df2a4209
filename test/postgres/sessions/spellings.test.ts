import { expect, test } from "vitest";
import { erase } from "../../../src/index.ts";
import { queryOn } from "../../support/database.ts";
import { openTended, SHADOW } from "../../support/tended.ts";

const FILL = `INSERT INTO metrics VALUES
  ('2024-03-01Z', 'ACME', 1), ('2024-03-01Z', 'acme2', 2), ('2024-03-04Z', 'Acme', 3), ('2024-03-04Z', 'other', 4)`;

test.for([
  ["citext from a schema off the search path", "CREATE SCHEMA off; CREATE EXTENSION citext SCHEMA off", "off.citext"],
  [
    "a collation that ignores case",
    "CREATE SCHEMA off; CREATE COLLATION off.loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
    "text COLLATE off.loose",
  ],
])("under %s, an erasure takes each row that = finds", async ([, setUp, type]) => {
  const world = await openTended({ fill: FILL });
  await queryOn(world.admin, `DO $$ BEGIN ${setUp}; GRANT USAGE ON SCHEMA off TO PUBLIC; END $$`);
  await world.alter(`ALTER device TYPE ${type}`);
  await world.seal();
  await world.pass();

  await erase(world.project, { match: { device: ["acme"] } });
  expect([await world.values(), await world.valuesIn("metrics"), await world.valuesIn(SHADOW)]).toEqual([
    [2, 4],
    [4],
    [4],
  ]);
});
