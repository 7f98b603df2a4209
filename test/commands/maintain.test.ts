import { expect, test } from "vitest";
import { days, openTended } from "../support/tended.ts";

test("it prints a line for each table, and status shows what is cleared and sealed", async () => {
  const world = await openTended({ settings: { prune: false, retentionSeconds: 86_400 } });
  expect(await world.coldtier("maintain")).toMatchObject({
    code: 0,
    output: expect.stringContaining(
      "metrics: deployed, read 192 events, installed the gate, installed the mirror, cleared 4 chunks\n",
    ),
  });
  await world.retain(3);
  await world.run("UPDATE metrics SET value = 0 WHERE value = 95.2");
  const { output } = await world.coldtier("maintain");
  expect(output).toContain(
    "metrics: updated, sealed 2 chunks, audited 2 seals. Not yet cleared: 1 chunk (2024-03-04 to 2024-03-05). Changes are on their way to the archive.\n",
  );
  expect((await world.coldtier("status")).output).toContain(
    "  sealed 2024-03-01 to 2024-03-03, 1 cleared, 1 held, shadow 192 rows (2.0x the table)\n",
  );
  const json = await world.coldtier("maintain --json");
  expect(JSON.parse(json.output.slice(0, json.output.lastIndexOf("}") + 1))).toMatchObject({
    dryRun: false,
    tables: [{ table: "metrics", outcome: "waiting" }],
  });
  expect([await world.valuesIn("metrics"), await world.values()]).toEqual([
    [0, ...days(2, 4).slice(0, -1)],
    days(0, 4),
  ]);
});
