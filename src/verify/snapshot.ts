import { setTimeout } from "node:timers/promises";
import { throwPostgresFailure } from "../lakebase/failure.ts";
import { GaveWay, MOST_ATTEMPTS } from "../lakebase/give-way.ts";
import type { Connection, Lakebase } from "../lakebase/lakebase.ts";
import { feedEntryOf, lsnValue, readFeedStatus } from "../lakets/catalog.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { type Pg, pg } from "../sql/postgres.ts";

/** A session reports its statistics at the latest ten seconds after it has gone idle. */
const STATISTICS_DELAY_MS = 11_000;

/** Postgres as it was at one moment. */
export interface Snapshot {
  query: Connection["query"];
  takenAt: number;
  /** Whether the feed says that nothing committed before that moment is still to come. */
  feedHasPassed(): Promise<boolean>;
  /** Whether Postgres has counted just as many deletes from the shadow as `delivered`. */
  countsDeletes(delivered: number): Promise<boolean>;
}

export function withSnapshot<T>(
  { lakebase, source, signal }: { lakebase: Lakebase; source: Mirrored; signal: AbortSignal | undefined },
  work: (snapshot: Snapshot) => Promise<T>,
): Promise<T> {
  return lakebase.withConnection(async (connection) => {
    // PGlite's one session has no other writers, and must not be left in a transaction.
    const script = async (text: Pg) => lakebase.hasSessions && connection.script(text);
    await script(pg`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`);
    const position = await walPosition(connection);
    const takenAt = Date.now();
    await script(pg`SAVEPOINT unlocked`);

    const deletes = async () => {
      const statement = pg`SELECT pg_stat_get_tuples_deleted($1::oid) + pg_stat_get_tuples_updated($1::oid) AS n`;
      return Number((await lakebase.withConnection((now) => now.query(statement, [source.shadow.oid])))[0]?.n);
    };
    return work({
      takenAt,
      // Going back to the savepoint keeps the snapshot and gives up the locks, for which retention would queue.
      async query<Row>(text: Pg, values?: readonly unknown[]) {
        for (let attempt = 1; ; attempt++) {
          signal?.throwIfAborted();
          const rows = await connection
            .query<Row>(text, values)
            .catch((error) =>
              error instanceof GaveWay && attempt < MOST_ATTEMPTS ? undefined : throwPostgresFailure(error),
            );
          await script(pg`ROLLBACK TO unlocked`);
          if (rows) return rows;
        }
      },
      feedHasPassed: () =>
        lakebase.withConnection(async (now) => {
          const entry = feedEntryOf(await readFeedStatus(now), source);
          const committed = lsnValue(entry?.committedLsn ?? "0/0");
          return entry?.status === "SKIPPED" || (committed >= position && committed <= (await walPosition(now)));
        }),
      async countsDeletes(delivered) {
        if (!lakebase.hasSessions || (await deletes()) !== delivered) return false;
        await setTimeout(Math.max(0, takenAt + STATISTICS_DELAY_MS - Date.now()), undefined, { signal });
        return (await deletes()) === delivered;
      },
    });
  });
}

async function walPosition(connection: Connection): Promise<bigint> {
  return lsnValue(String((await connection.query(pg`SELECT pg_current_wal_insert_lsn()::text AS lsn`))[0]?.lsn));
}
