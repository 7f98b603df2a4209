import { expect, test } from "vitest";
import { erase } from "../../src/index.ts";
import { days, openTended, SHADOW } from "../support/tended.ts";

test("it removes the matching rows from table, shadow and archive, and exits 3 while the history has them", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.dropChunks("2024-03-02");
  expect((await world.coldtier("erase --match device=d2 --yes")).code).toBe(3);
  const others = (values: number[]) => values.filter((value) => String(value).endsWith(".1"));
  expect([await world.valuesIn("metrics"), await world.valuesIn(SHADOW), await world.values()]).toEqual(
    [days(1, 4), days(0, 4), days(0, 4)].map(others),
  );
});

test("a match that is empty, names no column or has no such value is refused, and one that fits no row removes none", async () => {
  const world = await openTended({
    table: { columns: "time timestamptz NOT NULL, device char(4), value float8, n int DEFAULT 2" },
  });
  await world.deploy();
  for (const match of ["device=", "'device= '", "=d1", "device", "devise=d1", "n=1.5", "n=two", "time=7d"])
    expect(await world.coldtier(`erase --yes --match ${match}`), match).toMatchObject({
      code: 2,
      output: expect.stringContaining("error: "),
    });
  await expect(erase(world.project, { match: {} })).rejects.toMatchObject({ code: "BAD_MATCH" });
  for (const match of ["device=d%", "device=D2", "device=d2 --match n=3"])
    expect((await world.coldtier(`erase --yes --match ${match}`)).code, match).toBe(0);
  expect([await world.archived(), await world.count("metrics")]).toEqual([192, 192]);

  // The archive has this column as Postgres pads it.
  const [own] = (await erase(world.project, { match: { device: ["d2"], n: ["02", "7"], value: ["0.2", "1.2"] } }))
    .tables;
  expect(own.rows).toMatchObject({ table: 2, archive: 2 });
});
