import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import type { Connection, Lakebase } from "../lakebase/lakebase.ts";
import type { Lakehouse } from "../lakehouse/lakehouse.ts";
import type { SchemaName } from "../sql/fragment.ts";
import { pg } from "../sql/postgres.ts";
import { sameName } from "../text.ts";
import { type ChangeSource, type FedTable, parseRow } from "./changes.ts";
import { deliver, type Event } from "./delivery.ts";

/** A stand-in for Lakebase CDF on the schema `lakets_cdf`. It moves only when flushed. */
export interface Feed {
  /**
   * Delivers what has been committed, and returns the number of events. A table's first flush, and the first after a
   * change to its columns, is a snapshot. With `reuseHistory`, a re-created table carries on in its old history.
   */
  flush(options?: { reuseHistory?: boolean }): Promise<number>;
}

interface FeedParts {
  lakebase: Lakebase;
  source: ChangeSource;
  lakehouse: Lakehouse;
  historySchema: SchemaName;
}

interface Stream {
  table: FedTable;
  history: string;
  sortBy: number;
}

interface Batch {
  table: FedTable;
  events: Event[];
  snapshot: boolean;
  committed: string;
}

const STATUS_TABLE = pg`
  CREATE SCHEMA IF NOT EXISTS wal2delta;
  CREATE TABLE IF NOT EXISTS wal2delta.tables (
    table_oid oid PRIMARY KEY, status text, committed_lsn pg_lsn, last_write_time timestamptz, status_detail text
  );
  CREATE TABLE IF NOT EXISTS wal2delta.streams (table_oid oid PRIMARY KEY, stream jsonb);
  GRANT USAGE ON SCHEMA wal2delta TO PUBLIC;
  GRANT SELECT ON wal2delta.tables TO PUBLIC`;

const TABLES = pg`
  SELECT oid, relname AS name, format('lakets_cdf.%I', relname) AS relation, relreplident = 'f' AS "fullIdentity",
    (SELECT json_agg(json_build_object('name', attname, 'type', format_type(atttypid, atttypmod)) ORDER BY attnum)
     FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped) AS columns
  FROM pg_class WHERE relnamespace = to_regnamespace('lakets_cdf') AND relkind = 'r' ORDER BY oid`;

const SET_STREAM = pg`INSERT INTO wal2delta.streams VALUES ($1, $2::text::jsonb) ON CONFLICT (table_oid) DO UPDATE SET stream = excluded.stream`;

const SET_STATUS = pg`
  INSERT INTO wal2delta.tables VALUES ($1, $2, $3, now(), $4) ON CONFLICT (table_oid)
  DO UPDATE SET status = $2, committed_lsn = $3, last_write_time = now(), status_detail = $4`;

export function createFeed({ lakebase, source, lakehouse, historySchema }: FeedParts): Feed {
  /** By the table's OID, so a re-created table is a new one. They are kept in the database, for the next process. */
  const streams = new Map<number, Stream>();
  const skipped = new Set<number>();

  async function collect(connection: Connection): Promise<Batch[]> {
    const batches: Batch[] = [];
    const streaming: FedTable[] = [];
    for (const table of await connection.query<FedTable>(TABLES)) {
      const known = streams.get(table.oid);
      if (!table.fullIdentity) {
        skipped.add(table.oid);
        await connection.query(SET_STATUS, [table.oid, "SKIPPED", null, "REPLICA IDENTITY is not FULL"]);
      } else if (!skipped.delete(table.oid) && isDeepStrictEqual(known?.table.columns, table.columns)) {
        streaming.push(table);
      } else {
        batches.push({ table, events: [], snapshot: true, committed: "" });
      }
    }
    // The locks last until the changes are taken, so that each write is in a snapshot or after it, and never both.
    await connection.script(pg`BEGIN`);
    for (const batch of batches) Object.assign(batch, await snapshot(connection, source, batch.table));
    const changes = await source.take(connection, streaming);
    await connection.script(pg`COMMIT`);
    for (const table of streaming) {
      const events = changes.filter((change) => change.oid === table.oid);
      batches.push({ table, events, snapshot: false, committed: events.at(-1)?.committed ?? "" });
    }
    // An empty table gets no history until its first row.
    return batches.filter((batch) => batch.events.length > 0 || (batch.snapshot && streams.has(batch.table.oid)));
  }

  async function newStream(table: FedTable): Promise<Stream> {
    const taken = (await lakehouse.list(historySchema)) ?? [];
    for (let clashes = 0; ; clashes++) {
      const history = `lb_${table.name}_history${clashes ? `_${clashes}` : ""}`;
      if (!taken.some((name) => sameName(name, history))) return { table, history, sortBy: 0 };
    }
  }

  async function flush(connection: Connection, reuseHistory: boolean): Promise<number> {
    await connection.script(STATUS_TABLE);
    const saved = await connection.query<{ stream: Stream }>(
      pg`SELECT stream FROM wal2delta.streams ORDER BY table_oid`,
    );
    for (const { stream } of saved) streams.set(stream.table.oid, stream);
    let delivered = 0;
    for (const { table, events, snapshot, committed } of await collect(connection)) {
      const earlier = [...streams.values()].findLast((each) => each.table.name === table.name);
      const reused = reuseHistory && !streams.has(table.oid) ? earlier : undefined;
      const { history, sortBy } = streams.get(table.oid) ?? reused ?? (await newStream(table));
      const replace = snapshot && !reused;
      await deliver(lakehouse, { history: { ...historySchema, name: history }, table, events, sortBy, replace });
      await connection.query(SET_STREAM, [
        table.oid,
        JSON.stringify({ table, history, sortBy: sortBy + events.length }),
      ]);
      await connection.query(SET_STATUS, [table.oid, "STREAMING", committed, null]);
      delivered += events.length;
    }
    return delivered;
  }

  const inTurn = pLimit(1);
  return {
    flush: (options = {}) =>
      inTurn(() => lakebase.withConnection((connection) => flush(connection, options.reuseHistory ?? false))),
  };
}

async function snapshot(connection: Connection, source: ChangeSource, table: FedTable): Promise<Partial<Batch>> {
  await connection.script(pg`LOCK ${table.relation} IN SHARE MODE`);
  await source.watch(connection, table);
  const [{ lsn, committed }] = (await connection.query(
    pg`SELECT pg_current_wal_lsn() - '0/0' AS lsn, pg_current_wal_lsn()::text AS committed`,
  )) as [{ lsn: string; committed: string }];
  const rows = await connection.query<{ image: string }>(
    pg`SELECT ROW(t.*)::text AS image FROM ${table.relation} AS t`,
  );
  return { committed, events: rows.map(({ image }) => ({ type: "insert", lsn, xid: "0", values: parseRow(image) })) };
}
