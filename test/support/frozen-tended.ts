import { expect } from "vitest";
import { deliver } from "../../src/demo/delivery.ts";
import { queryOn } from "./database.ts";
import { type FrozenEngines, type FrozenFiles, frozenProject, loadLake, readerOf, resumeFeed } from "./frozen-files.ts";
import { asPrinted, type Columns, rowsOf, type Values } from "./history.ts";
import { openWorld, type World } from "./world.ts";

const COLUMNS: Record<string, Columns> = {
  metrics: { time: "TIMESTAMP", device: "STRING", reading: "DOUBLE" },
  levels: { time: "TIMESTAMP", device: "STRING", value: "DOUBLE" },
};

/** The rows of `metrics` that no waiting event touches, from the writes in test/frozen/8f82c12/freeze.ts. */
const SETTLED: Values[] = [
  ["2020-01-01 00:00:00Z", "old", "0.5"],
  ["2020-01-02 00:00:00Z", "old", "0.75"],
  ["2024-03-01 01:00:00Z", "d1", "1.5"],
  ["2024-03-01 01:00:00Z", "d1", "1.5"],
  ["2024-03-01 02:00:00Z", "d2", null],
  ["2024-03-02 01:00:00Z", "d1", "NaN"],
  ["2024-03-03 01:00:00Z", "d1", "3.5"],
  ["2024-03-03 02:00:00Z", "d2", "3.25"],
  ["2024-03-04 01:00:00Z", "d1", "4.5"],
  ["2024-03-04 02:00:00Z", "d2", "4.25"],
  ["2024-03-05 01:00:00Z", "d1", "5.5"],
  ["2024-03-06 01:00:00Z", "d1", "6.5"],
];
const SEALED_LEVEL = ["2024-03-01 01:00:00Z", "d1", "1"];

/** What the archives were left with, and what they hold once the waiting events are applied. */
export const TENDED_ROWS = {
  left: {
    metrics: [...SETTLED, ["2024-03-07 01:00:00Z", "d1", "7.5"]],
    levels: [SEALED_LEVEL, ["2024-03-02 01:00:00Z", "d1", "2.5"]],
  },
  refreshed: {
    metrics: [...SETTLED, ["2024-03-07 01:00:00Z", "d1", "7"], ["2024-03-07 02:00:00Z", "d2", "7.75"]],
    levels: [SEALED_LEVEL, ["2024-03-02 01:00:00Z", "d1", "3"]],
  },
};

export type FrozenTended = Awaited<ReturnType<typeof openFrozenTended>>;

/** A world as commit 8f82c12 left it (test/frozen/README.md). None of today's commands has run. */
export async function openFrozenTended(engines: FrozenEngines = {}) {
  const world = await openWorld(engines);
  const { lake } = world;
  const files = readerOf("8f82c12", world);
  await loadPostgres(world, files);
  const histories = await loadLake(lake, await withOwnShadows(world, files), () => true);

  let undelivered = JSON.parse(files.read(`${files.engine}/undelivered.json`));
  const behind = histories.find(({ name }) => name.includes("metrics")) ?? expect.unreachable();
  const sortBy = behind.next;
  behind.next += undelivered.length;
  await resumeFeed(world, histories);
  const setPosition = (lsn: string) => queryOn(world.admin, `UPDATE wal2delta.tables SET committed_lsn = ${lsn}`);
  await setPosition(`'0/0'::pg_lsn + ${undelivered[0].lsn - 10}`);

  /** The feed delivers the erasure's delete, and then whatever has been written since. */
  async function flush() {
    if (undelivered.length > 0) {
      const [{ stream }] = await queryOn(
        world.admin,
        "SELECT stream FROM wal2delta.streams WHERE stream ->> 'history' = $1",
        [behind.name],
      );
      const history = { ...lake.config.historySchema, name: behind.name };
      await deliver(lake.lakehouse, { history, table: stream.table, events: undelivered, sortBy, replace: false });
      await setPosition("pg_current_wal_lsn()");
      undelivered = [];
    }
    return world.feed.flush();
  }

  return {
    ...world,
    files,
    feed: { flush },
    project: frozenProject(world, files),
    async expectRows(role: "archive" | "all", expected: Record<string, Values[]>) {
      for (const [table, rows] of Object.entries(expected)) {
        const found = await rowsOf(lake, `${table}_${role}`, COLUMNS[table]);
        expect(found, `${table}_${role}`).toEqual(await asPrinted(lake, rows, COLUMNS[table]));
      }
    },
  };
}

/** LakeTS' functions are today's stand-in's, so its trigger is made anew. The rest is the release's. */
async function loadPostgres(world: World, { engine, read }: FrozenFiles) {
  const script = (text: string) => world.lakebase.withConnection((connection) => connection.script(text));
  await script(read("postgres/install.sql"));
  await script(read(`${engine}/postgres.sql`).replace(/^CREATE TRIGGER trg_lakets_sync .*/gm, ""));
  await script(`
    UPDATE lakets._chronotable_registry SET sync_enabled = false;
    SELECT lakets.enable_sync('metrics'), lakets.enable_sync('levels');
    UPDATE coldtier.lease SET expires_at = now() + interval '7 days';
    -- A clearance names catalog rows by the transactions that wrote them, which a dump does not keep.
    UPDATE coldtier.clearance
    SET columns = coldtier.columns_version(parent), storage = coalesce(coldtier.storage_version(relations[1]), storage)
    WHERE relations IS NOT NULL`);
}

/** A log names its shadow by OID. */
async function withOwnShadows(world: World, files: FrozenFiles): Promise<FrozenFiles> {
  const shadows = await world.query(
    "SELECT oid, relfilenode, relname FROM pg_class WHERE starts_with(relname, '_shadow_')",
  );
  function read(path: string) {
    const own = shadows.find(({ relname }) =>
      path.endsWith(`/${String(relname).replace("_shadow_", "")}_refresh_log.jsonl`),
    );
    const feeder = /(?<=\\"shadow\\":\\")\d+(\\",\\"file\\":\\")\d+/g;
    return own
      ? files.read(path).replace(feeder, (_, between) => own.oid + between + own.relfilenode)
      : files.read(path);
  }
  return { ...files, read };
}
