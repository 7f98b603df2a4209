import { createFeed } from "../../src/demo/feed.ts";
import { type Database, queryOn } from "../support/database.ts";
import { intercepted } from "../support/faults.ts";
import { text, type withTimeTravel } from "../support/time-travel.ts";
import type { World } from "../support/world.ts";
import type { Model } from "./model.ts";
import type { StepOf } from "./story.ts";
import { exists, readLake, SHADOW } from "./tiers.ts";

const STREAMS = `
  SELECT table_oid AS oid, relname AS shadow, stream ->> 'history' AS history, (stream ->> 'sortBy')::int AS "end",
    committed_lsn::text AS committed
  FROM wal2delta.streams JOIN wal2delta.tables USING (table_oid) JOIN pg_class ON oid = table_oid
  WHERE status <> 'SKIPPED' ORDER BY oid`;

type Stream = { oid: number; shadow: string; history: string; end: number; committed: string };

const FORGET = "WITH streams AS (DELETE FROM wal2delta.streams) DELETE FROM wal2delta.tables";

interface Progress {
  /** The `_sort_by` of the next event to deliver, and of the first after the snapshot. */
  next?: number;
  snapshotEnd?: number;
  /** The position that the feed last admitted to. */
  committed?: string;
}

/** The stand-in feed writes to a schema `wire`, from which any number of events go on to the histories. */
export async function openFeed(world: World, delta: Awaited<ReturnType<typeof withTimeTravel>>, model: Model) {
  const progress = new Map<string, Progress>();
  const wire = intercepted(world.lake, ({ text, run }) => {
    const [, replaced] = /^CREATE OR REPLACE TABLE "lake"\."wire"\."(\w+)"/.exec(text) ?? [];
    if (replaced) progress.set(replaced, {});
    return run();
  });
  await world.lakehouse.query(text("CREATE SCHEMA lake.wire"));
  const historySchema = { catalog: "lake", schema: "wire" };
  const start = ({ admin, source }: Pick<Database, "admin" | "source"> = world) =>
    createFeed({ lakebase: admin, source, lakehouse: wire.lakehouse, historySchema });
  const asFeed = <Row>(statement: string, values?: unknown[]) =>
    world.admin.withConnection((connection) => connection.query<Row>(statement, values));
  const report = (oid: number, status: string, committed?: string) =>
    asFeed("UPDATE wal2delta.tables SET status = $2, committed_lsn = $3 WHERE table_oid = $1", [
      oid,
      status,
      committed,
    ]);
  /** The true positions of the tables that are behind. */
  const heldBack = new Map<number, string>();
  let feed = start();
  let stalled = false;
  /** The table's newest history, and those that branches have written. */
  let newest = "";
  const strangers = new Set<string>();

  async function deliver(events = Infinity) {
    if (stalled) return;
    for (const [oid, committed] of heldBack) await report(oid, "STREAMING", committed);
    heldBack.clear();
    await feed.flush();
    for (const { oid, shadow, history, end, committed } of await asFeed<Stream>(STREAMS)) {
      const known = progress.get(history) as Progress;
      const begins = known.next === undefined;
      const first = async () =>
        Number((await world.lakehouse.query(text(`SELECT count(*) AS n FROM lake.wire.${history}`)))[0].n);
      const from = known.next ?? end - (await first());
      const to = Math.min(end, from + events);
      const batch = `(FROM lake.wire.${history} WHERE _sort_by >= ${from} AND _sort_by < ${to} ORDER BY _sort_by)`;
      if (begins || to > from) await delta.commit(history, `FROM ${batch}`, begins);
      if ((begins || to > from) && SHADOW.endsWith(shadow)) {
        const arrived = (await readLake(world, batch)).map(({ row, ...reading }) => ({
          ...reading,
          change: String(row._pg_change_type),
          xid: String(row._pg_xid),
        }));
        model.deliver(arrived, begins);
        newest = history;
      }
      Object.assign(known, { next: to }, begins && { snapshotEnd: end }, to === end && { committed });
      if (to === end) continue;
      heldBack.set(oid, committed);
      await report(oid, to < Number(known.snapshotEnd) ? "SNAPSHOTTING" : "STREAMING", known.committed);
    }
  }

  async function act({ does }: Pick<StepOf<"feed">, "does">) {
    if (does === "stall" || does === "resume") stalled = does === "stall";
    else if (does === "vacuum") {
      delta.vacuum();
      model.vacuum();
    } else if (does === "move to _1") {
      await asFeed(FORGET);
      heldBack.clear();
      feed = start();
    } else if (await exists(world, SHADOW)) {
      // The feed takes a new snapshot of a table that it has had to skip.
      await world.run(`ALTER TABLE ${SHADOW} REPLICA IDENTITY DEFAULT`);
      await feed.flush();
      await world.run(`ALTER TABLE ${SHADOW} REPLICA IDENTITY FULL`);
    }
  }

  /** Creates a feed on a copy of the database. Calling the result delivers all that it has. */
  async function ofBranch(copy: Database) {
    await queryOn(copy.admin, FORGET);
    const own = start(copy);
    const ends = new Map<string, number>();
    return async () => {
      await own.flush();
      for (const { history, end } of await queryOn<Stream>(copy.admin, STREAMS)) {
        const batch = `FROM lake.wire.${history} WHERE _sort_by >= ${ends.get(history) ?? 0} ORDER BY _sort_by`;
        await delta.commit(history, batch, !ends.has(history));
        ends.set(history, end);
        strangers.add(history);
      }
    };
  }

  async function dropBranches() {
    for (const history of strangers) await world.lakehouse.query(text(`DROP TABLE lake.cdf.${history}`));
    strangers.clear();
  }

  /** The newest history has the column of a resnapshot that has not finished. */
  const isMarked = async () =>
    (await world.lakehouse.query(text(`DESCRIBE lake.cdf.${newest}`))).some(
      ({ column_name }) => column_name === "_coldtier_resnapshot",
    );

  return { deliver, act, ofBranch, dropBranches, isMarked, isStalled: () => stalled };
}
