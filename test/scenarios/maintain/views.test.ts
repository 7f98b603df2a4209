import { expect, test } from "vitest";
import { sql } from "../../../src/sql/fragment.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

test.for([{}, { key: ["time", "device"] }])(
  "_latest and _all keep pruned rows, and _all follows the rest (key: $key)",
  async ({ key }) => {
    const world = await openTended({
      lake: ENGINES,
      settings: { key, maxRemoved: 5, gate: !key, latestBy: ["device"] },
    });
    await world.run(
      "INSERT INTO metrics VALUES ('2024-03-01 01:00Z', 'retired', -2), ('2024-03-01 02:00Z', 'retired', -1)",
    );
    await world.seal();
    expect(await world.count(`${SHADOW} WHERE device = 'retired'`)).toBe(0);
    expect(await world.viewed("latest")).toEqual([-1, 95.1, 95.2]);

    await world.run("DELETE FROM metrics WHERE value = 95.2");
    // Without a key the second is a new row. With one, the sealed row wins.
    await world.late("('2024-03-01 00:30Z', 'd1', 0.05), ('2024-03-01 00:00Z', 'd1', 0.06)");
    expect(await world.viewed("all")).toEqual([-2, -1, 0.05, ...(key ? [] : [0.06]), ...days(0, 4).slice(0, -1)]);
  },
);

test("the guard holds back the removal of late rows in a sealed range", async () => {
  const world = await openTended({ settings: { maxRemoved: 1, prune: false } });
  await world.seal();
  await world.late("('2024-03-01 00:30Z', 'd1', 0.05), ('2024-03-01 00:31Z', 'd1', 0.06)");
  await (await world.job())();
  await world.run(`DELETE FROM ${SHADOW} WHERE time < '2024-03-02Z'`);
  expect(await world.viewed("all")).toEqual([0.05, 0.06, ...days(0, 4)]);
});

test("under a ledger that has lost its seals, _all is the archive as it stands", async () => {
  const world = await openTended({ settings: { maxRemoved: 1000 } });
  await world.seal();
  const { ledger } = world;
  await world.inLake(sql`DELETE FROM ${ledger} WHERE entry >= (SELECT min(entry) FROM ${ledger} WHERE fact = 'seal')`);
  expect(await world.viewed("all")).toEqual(days(0, 4));
});
