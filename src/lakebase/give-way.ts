import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { Client } from "pg";

// Whoever waits for an exclusive lock on a table has all its writers queue behind them. So a statement of ours that is
// in the way of such a lock is cancelled.

const GRACE_MS = 200;
const POLL_MS = 100;
const RECONNECT_MS = 5000;

/** A statement that is in the way so often fails as it would on a lock timeout. */
export const MOST_ATTEMPTS = 20;

// `coldtier.is_awaited` asks the same from within a reload. A role sees every session's application_name.
const CANCEL_IF_AWAITED = `
  SELECT pg_cancel_backend($1) FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
  WHERE CASE WHEN NOT granted AND locktype = 'relation' AND application_name IS DISTINCT FROM 'coldtier'
      AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
    THEN $1 = ANY (pg_blocking_pids(pid)) END
  LIMIT 1`;

/** Has the code of a lock timeout, which is what callers already try again after. */
export class GaveWay extends Error {
  readonly code = "55P03";
  constructor(cause: unknown) {
    super("a statement gave way to another session that needs to lock the table", { cause });
  }
}

/** Watches slow statements, all from one connection that is opened for the first of them. */
export function createLookout(connect: () => Promise<Client>) {
  let opened: Promise<Client> | undefined;
  const inTurn = pLimit(1);

  function close(which = opened): void {
    if (which === opened) opened = undefined;
    which?.then((client) => client.end()).catch(() => {});
  }

  /** Runs a statement on that backend, and throws `GaveWay` if it had to be cancelled. */
  async function watch<T>(backend: number, statement: () => Promise<T>): Promise<T> {
    let isRunning = true;
    let isCancelled = false;
    let asking: Promise<unknown> | undefined;

    async function ask(client: Client): Promise<void> {
      const query = { text: CANCEL_IF_AWAITED, values: [backend], query_timeout: RECONNECT_MS };
      if (isRunning && (await client.query(query)).rows.length > 0) isCancelled = true;
    }
    async function poll(): Promise<void> {
      while (isRunning) {
        opened ??= connect();
        const own = opened;
        try {
          const client = await own;
          asking = inTurn(() => ask(client));
          await asking;
          await sleep(POLL_MS, undefined, { ref: false });
        } catch {
          // The statement goes on unwatched for the moment.
          close(own);
          await sleep(RECONNECT_MS, undefined, { ref: false });
        }
      }
    }

    const timer = setTimeout(poll, GRACE_MS);
    try {
      return await statement().finally(async () => {
        isRunning = false;
        clearTimeout(timer);
        // A cancel that is on its way must not meet the next statement.
        await asking?.catch(() => {});
      });
    } catch (error) {
      throw isCancelled && (error as { code?: string }).code === "57014" ? new GaveWay(error) : error;
    }
  }

  return { watch, close: () => close() };
}

/** Such a script may have committed a part of its work. */
const COMMITS_MIDWAY = /\b(COMMIT|CONCURRENTLY)\b/;

export const isAtomic = (script: string) => !COMMITS_MIDWAY.test(script);

/** Runs a statement again after it has given way, unless that has failed a transaction, which its caller must repeat. */
export async function repeating<T>(client: Client, statement: () => Promise<T>): Promise<T> {
  const wasIdle = client.getTransactionStatus() === "I";
  for (let attempt = 1; ; attempt++) {
    try {
      return await statement();
    } catch (error) {
      if (!(error instanceof GaveWay) || !wasIdle || attempt === MOST_ATTEMPTS) throw error;
      // The status follows the error, so it takes another round trip to be sure of it.
      await client.query("");
      if (client.getTransactionStatus() !== "I") throw error;
    }
  }
}
