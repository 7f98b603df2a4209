import { expect, test } from "vitest";
import { statusLines } from "../../../src/cli/status.ts";
import { type Project, reheat, type StatusResult, status } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { ENGINES } from "../../support/lake.ts";
import { openArchived, openFilled, RETENTION } from "../../support/synced.ts";
import { READINGS } from "../../support/world.ts";

const printed = (result: StatusResult) =>
  statusLines(result).map((line) =>
    [line]
      .flat()
      .map((part) => (typeof part === "string" ? part : part.text))
      .join(""),
  );
const tiers = ({ tables }: StatusResult) =>
  tables[0].timeline
    .filter(({ from }) => from < "2025")
    .map(({ from, to, tier }) => `${from.slice(8, 10)}-${to.slice(8, 10)} ${tier}`);
const down = async () => Promise.reject(new Error("It is down."));

test("it shows the feed, the backlog, the last refresh, leases and a timeline that reads without colour", async () => {
  const world = await openArchived({ lake: ENGINES, fill: `${READINGS} WHERE hour / 24 <> 2` });
  await world.run("DELETE FROM lakets._chunk_metadata WHERE range_start > '2025-01-01'");
  for (const { name } of await world.query(
    "SELECT tablename AS name FROM pg_tables WHERE tablename ~ '^metrics_(?!2024)'",
  )) {
    await world.run(`DROP TABLE ${name}`);
  }
  await world.dropChunks("2024-03-04");
  await reheat(world.project, { table: "metrics", from: "2024-03-02", to: "2024-03-03", keep: "3d" });
  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'x', 1)");
  await world.feed.flush();

  const result = await status(world.project);
  expect(result.tables).toMatchObject([
    {
      table: "metrics",
      feed: "streaming",
      archive: "behind",
      behind: { events: 1 },
      lastRefresh: { outcome: "done", rowsAdded: 144 },
    },
  ]);
  expect(tiers(result)).toEqual(["01-02 cold", "02-03 reheated", "03-04 missing", "04-05 hot"]);
  expect(printed(result)).toEqual([
    expect.stringMatching(/^metrics: feed streaming, archive \w+ behind \(1 event\), refreshed \w+ ago$/),
    `  2024-03-01 ${["=", "+", "!", "#"].map((mark) => mark.repeat(12)).join("")} 2024-03-05`,
    "  shadow 145 rows (3.0x the table)",
    expect.stringMatching(/^ {2}lease 2024-03-02 to 2024-03-03, 48 rows, ends \S+ \(in 3d\)$/),
    "",
    "# hot   = cold   + re-heated   ! missing   . no chunk",
  ]);
});

test("one missing day in years still shows", async () => {
  const world = await openArchived({ fill: `${READINGS} WHERE hour / 24 <> 1` });
  await world.dropChunks("2024-03-04");
  expect(printed(await status(world.project))[1]).toMatch(/^ {2}2024-03-01 =!=#\.{43}# /);
});

test("it shows what it can when a side is unreachable", async () => {
  const world = await openArchived();
  await world.dropChunks("2024-03-03");
  const without = (side: Partial<Project>) => status({ ...world.project, ...side });

  const noPostgres = await without({ lakebase: down });
  expect(noPostgres).toMatchObject({
    unreachable: [{ side: "lakebase" }],
    tables: [{ feed: "unknown", archive: "current" }],
  });
  expect(tiers(noPostgres)).toEqual(["01-04 archived"]);
  const noLake = await without({ lakehouse: down });
  expect(noLake).toMatchObject({
    unreachable: [{ side: "lakehouse" }],
    tables: [{ feed: "streaming", archive: "unknown" }],
  });
  expect(tiers(noLake)).toEqual(["01-03 dropped", "03-05 hot"]);
});

test("--max-lag objects to old events, and to whatever keeps an archive from catching up", async () => {
  const world = await openFilled();
  const problem = async (maxLag?: string) => (await status(world.project, { maxLag })).tables[0].problem?.message;
  await world.feed.flush();
  expect(await problem("1h")).toContain("never been deployed");
  await world.deploy();
  expect(await problem("1s")).toBeUndefined();

  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'x', 1)");
  await world.feed.flush();
  await world.inLake(sql`UPDATE ${world.history} SET _timestamp = _timestamp - INTERVAL 3 HOUR WHERE device = 'x'`);
  expect([await problem(), await problem("4h"), await problem("2h")]).toEqual([
    undefined,
    undefined,
    expect.stringContaining("3h behind"),
  ]);

  const { hint } = (await status(world.project, { maxLag: "2h" })).tables[0].problem ?? {};
  await takeAdvice(world.project, hint, "metrics", "refresh");
  expect([await problem("2h"), await world.archived()]).toEqual([undefined, 193]);

  await world.run("ALTER TABLE metrics ADD site text; ALTER TABLE lakets_cdf._shadow_metrics ADD site text");
  await world.feed.flush();
  expect(await problem("4h")).toContain("have changed");
  await expect(status(world.project, { maxLag: "soon" })).rejects.toMatchObject({ kind: "usage" });
});

test("late rows show as such, in a chunk created again and in a default partition", async () => {
  const world = await openArchived();
  await world.dropChunks("2024-03-04");
  await world.run(`
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01', '2024-03-01');
    CREATE TABLE rest PARTITION OF metrics DEFAULT;
    CREATE TABLE early PARTITION OF metrics FOR VALUES FROM (MINVALUE) TO ('2024-03-01');
    INSERT INTO metrics VALUES ('2024-02-27Z', 'x', 1), ('2024-03-01Z', 'x', 1), ('2024-03-03Z', 'x', 1)`);
  await world.refresh();
  const result = await status(world.project, { maxLag: "1h" });
  expect(tiers(result)).toEqual(["27-01 hot", "01-02 late", "02-03 cold", "03-04 late", "04-05 hot"]);
  expect(result.tables[0].problem).toBeUndefined();
  expect(printed(result).at(-1)).toContain("* cold, with late rows in Postgres");
});

test("--max-lag takes a dropped chunk without rows for missing only if it is known to have had some", async () => {
  const world = await openFilled({ lake: ENGINES, fill: RETENTION });
  await world.run(`${READINGS} WHERE hour / 24 <> 1`);
  await world.deploy();
  await world.run("DELETE FROM metrics WHERE value > 72");
  await world.deploy();
  await world.run(`
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-05', '2024-03-05');
    INSERT INTO metrics VALUES ('2024-03-05Z', 'x', 1)`);
  const problem = async () => (await status(world.project, { maxLag: "1h" })).tables[0].problem;
  await world.dropChunks("2024-03-05");
  expect(await problem()).toBeUndefined();
  await world.dropChunks("2024-03-06");
  expect(await problem()).toMatchObject({ code: "CHUNK_MISSING", message: expect.stringContaining("1 dropped chunk") });
});
