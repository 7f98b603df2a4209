import { expect, test } from "vitest";
import { enableSync, erase } from "../../../src/index.ts";
import type { Connection } from "../../../src/lakebase/lakebase.ts";
import { createRole, openSession, until } from "../../support/sessions.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";

const D2 = { match: { device: ["d2"] } };
const OTHERS = days(0, 4).filter((_, index) => index % 2 === 0);

/** Erases, with `around` in place of the first statement in Postgres that `pattern` matches. */
async function eraseAround(world: Tended, pattern: RegExp, around: <T>(run: () => Promise<T>) => Promise<T>) {
  let isDue = true;
  function send<T>(text: string, run: () => Promise<T>) {
    if (!isDue || !pattern.test(text)) return run();
    isDue = false;
    return around(run);
  }
  const watched = (connection: Connection<string>): Connection<string> => ({
    ...connection,
    query: (text, values) => send(text, () => connection.query(text, values)),
    script: (text) => send(text, () => connection.script(text)),
  });
  const withConnection = (work) => world.lakebase.withConnection((connection) => work(watched(connection)));
  const { tables } = await erase(
    { ...world.project, lakebase: async () => ({ ...world.lakebase, withConnection }) },
    D2,
  );
  expect([isDue, tables[0].problem?.code ?? "COPIES_REMAIN"]).toEqual([false, "COPIES_REMAIN"]);
  return tables[0];
}

async function openWriter(world: Tended) {
  const writer = await openSession(world.url);
  await writer.query("SET TimeZone = 'UTC'; SET lock_timeout = '5s'");
  return writer;
}

async function expectEverywhere(world: Tended, values: number[]) {
  await world.refresh();
  expect([await world.valuesIn("metrics"), await world.valuesIn(SHADOW), await world.values()]).toEqual(
    Array(3).fill(values),
  );
}

test("another device's writer does not wait for a transaction that has deleted from its chunk", async () => {
  const world = await openTended();
  await world.pass();
  const writer = await openWriter(world);
  await eraseAround(world, /DELETE FROM public\.metrics/, async (run) => {
    const result = await run();
    await writer.query("INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 100)");
    return result;
  });
  await expectEverywhere(world, [...OTHERS, 100]);
});

test("a writer of two statements gets through, and the rows that it changed are erased all the same", async () => {
  const world = await openTended();
  await world.deploy();
  await enableSync(world.project, { table: "metrics" });
  const writer = await openWriter(world);
  await writer.query("BEGIN; UPDATE metrics SET value = 200 WHERE value = 95.2");
  let written = "";
  await eraseAround(world, /NOWAIT|DELETE FROM public\.metrics/, async (run) => {
    const running = run();
    const hasEnded = running.then(Boolean, Boolean);
    const waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    await until(() => Promise.race([hasEnded, world.count(waiting)]));
    // Erasing has met the writer's row. Were it to wait there with an earlier one locked, the two would deadlock.
    written = await writer
      .query(
        "SELECT FROM metrics WHERE value = 0.2 FOR UPDATE NOWAIT; UPDATE metrics SET value = 201 WHERE value = 0.2; COMMIT",
      )
      .then(() => "committed", String);
    return running;
  });
  expect(written).toBe("committed");
  await expectEverywhere(world, OTHERS);
});

test("nor does it deadlock such a writer while it takes back the clearances of their chunks", async () => {
  const world = await openTended();
  await world.pass();
  const writer = await openWriter(world);
  await writer.query("BEGIN; UPDATE metrics SET value = 200 WHERE value = 95.2");
  const erasing = erase(world.project, D2);
  await until(() => world.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"));
  await writer.query("UPDATE metrics SET value = 201 WHERE value = 0.2; COMMIT");
  expect((await erasing).tables[0].problem?.code).toBe("COPIES_REMAIN");
  await expectEverywhere(world, OTHERS);
});

test("a rewrite of the table between the scan and the delete costs nobody else a row", async () => {
  const world = await openTended();
  await world.run("DELETE FROM metrics WHERE value = 0.1");
  await world.deploy();
  await eraseAround(world, /^FETCH/, async (run) => world.run("VACUUM FULL metrics").then(run));
  await expectEverywhere(world, OTHERS.slice(1));
});

test("a matching row that comes after the table's turn stays in both table and shadow, and is reported", async () => {
  const world = await openTended();
  await world.deploy();
  const { remaining } = await eraseAround(world, /DECLARE.*FROM lakets_cdf/s, async (run) =>
    world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'd2', 100)").then(run),
  );
  await world.expectMirrored(97);
  expect(remaining).toContainEqual(expect.objectContaining({ place: "table", rows: 1 }));
});

test.for(["LakeTS'", "coldtier's"])(
  "no batch meets the guard, and a twin stays, where the mirror is %s",
  async (mirror) => {
    const world = await openTended({
      table: { columns: "time timestamptz NOT NULL, device text, value float8, customer text" },
      settings: { maxRemoved: 0, mirror: mirror !== "LakeTS'" },
      fill: `
      INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + n * interval '1 minute', 'd1', n, 'acme' FROM generate_series(0, 2499) AS n;
      INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 0, 'other')`,
    });
    await world.pass();
    await world.alter("DROP customer");
    await world.pass();
    await erase(world.project, { match: { customer: ["acme"] } });
    await expectEverywhere(world, [0]);
  },
);

test("a partition that belongs to another role is erased from through the table", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  const role = await createRole(world);
  await role.asAdmin(`ALTER TABLE metrics_20240302_000000 OWNER TO ${role.name}`);
  await erase(world.project, D2);
  await expectEverywhere(world, OTHERS);
});
