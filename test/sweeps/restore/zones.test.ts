// LakeTS cuts chunks in the database's zone. What it made of them the first time is what a restore must make again.
import { expect, test } from "vitest";
import { reheat, restore } from "../../../src/index.ts";
import { openTended } from "../../support/tended.ts";

const ZONE = "SET LOCAL TimeZone = 'Europe/Berlin'";
const ALL = { table: "metrics", from: "2023-01-01", to: "2024-02-01" };
const SEASONS = { winter: "2024-01-10", summer: "2023-07-10", "the change to summer time": "2023-03-24" };
const RECORDS =
  "(SELECT range_start, range_end, status FROM lakets._chunk_metadata WHERE range_end < '2024-03-01') AS old";

const CASES = ["timestamptz", "timestamp", "date"].flatMap((type) =>
  Object.keys(SEASONS).flatMap((season) => ["kept", "lost"].map((records) => ({ type, season, records }))),
);

test.for(CASES)("a $type is restored in $season, with LakeTS' records $records", async ({ type, season, records }) => {
  const first = `timestamptz '${SEASONS[season]} 12:00Z'`;
  const world = await openTended({
    table: { columns: `time ${type} NOT NULL, device text, value float8`, interval: "24 hours" },
    fill: `
      DO $$ DECLARE name text; BEGIN
        FOR name IN DELETE FROM lakets._chunk_metadata RETURNING chunk_name LOOP EXECUTE 'DROP TABLE ' || name; END LOOP;
      END $$;
      ${ZONE}; SELECT lakets._ensure_partitions(1, 0, 0, ${first}, ${first} + interval '96 hours');
      SELECT lakets._ensure_partitions(1, 0, 0, '2024-12-01', '2024-12-01');
      INSERT INTO metrics SELECT ${first} + hour * interval '1 hour', 'd1', hour FROM generate_series(0, 95) AS hour`,
  });
  await world.run(`ALTER DATABASE ${new URL(String(world.url)).pathname.slice(1)} SET TimeZone = 'Europe/Berlin'`);
  await world.lakebase.close();
  const [rows, chunks] = [await world.rows("metrics"), await world.rows(RECORDS)];

  async function goCold() {
    await world.pass();
    expect(await world.retain(1)).toBe(5);
    expect((await world.pass()).sealed).toBe(5);
    await world.pass();
  }
  await goCold();
  if (records === "lost") await world.run("DELETE FROM lakets._chunk_metadata WHERE status = 'dropped'");

  await reheat(world.project, ALL);
  expect(await world.rows("metrics")).toEqual(rows);

  const restored = await restore(world.project, ALL);
  expect(restored.chunks.map(({ problem }) => problem?.message)).toEqual(Array(5).fill(undefined));
  expect([await world.rows("metrics"), await world.rows(RECORDS)]).toEqual([rows, chunks]);
  await goCold();
  expect([await world.archived(), (await world.verify({ strict: true })).problem]).toEqual([96, undefined]);
});
