import { setTimeout } from "node:timers/promises";
import { ColdtierError } from "../errors.ts";
import type { Connection } from "./lakebase.ts";

/** Below Postgres' usual deadlock_timeout of a second, so that we give way before a writer is made to. */
const LOCK_TIMEOUT = "300ms";
const PATIENCE_MS = 5 * 60_000;

/** lock_not_available, deadlock_detected and serialization_failure. */
const CONTENTION = ["55P03", "40P01", "40001"];

/** Runs `work` in a transaction that gives way to the table's own users, and tries again until it gets through. */
export async function yielding<T>(connection: Connection, signal: AbortSignal | undefined, work: () => Promise<T>) {
  const deadline = Date.now() + PATIENCE_MS;
  for (let attempt = 1; ; attempt++) {
    signal?.throwIfAborted();
    await connection.script(`BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '${LOCK_TIMEOUT}'`);
    try {
      const result = await work();
      await connection.script("COMMIT");
      return result;
    } catch (cause) {
      await connection.script("ROLLBACK").catch(() => {});
      if (!CONTENTION.includes(String((cause as { code?: unknown }).code))) throw cause;
      if (Date.now() > deadline) {
        throw new ColdtierError({
          code: "TABLE_BUSY",
          message: "Another transaction has kept the table or some of its rows locked for five minutes.",
          hint: "Find it in pg_stat_activity, and run this again once it has ended. What is done so far stays done.",
          cause,
        });
      }
    }
    await setTimeout(Math.random() * Math.min(20 * attempt, 2000), undefined, { signal });
  }
}
