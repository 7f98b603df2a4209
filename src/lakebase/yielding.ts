import { roughly } from "../duration.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { retrying } from "../retry.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import type { Connection } from "./lakebase.ts";

const PATIENCE_SECONDS = 300;

/** lock_not_available, deadlock_detected and serialization_failure. */
const CONTENTION = ["55P03", "40P01", "40001"];
const isContention = (error: unknown) => CONTENTION.includes(String((error as { code?: unknown }).code));

/** Runs `work` in a transaction that gives way to the table's own users, and tries again until it gets through. */
export async function yielding<T>(
  connection: Connection,
  signal: AbortSignal | undefined,
  work: () => Promise<T>,
  patienceSeconds = PATIENCE_SECONDS,
) {
  async function attempt() {
    // Below Postgres' usual deadlock_timeout of a second, so that we give way before a writer is made to.
    await connection.script(pg`BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '300ms'`);
    try {
      const result = await work();
      await connection.script(pg`COMMIT`);
      return result;
    } catch (error) {
      await connection.script(pg`ROLLBACK`).catch(() => {});
      throw error;
    }
  }
  return patiently(attempt, signal, patienceSeconds);
}

/** Maintenance gives way to a busy table after so long, and comes back at the next pass. */
export const BRIEF_SECONDS = 10;

/** One statement, as `yielding` with that patience. */
export const briefly = (
  { signal }: Pick<Project, "signal">,
  connection: Connection,
  statement: Pg,
  values: unknown[],
) => yielding(connection, signal, () => connection.query(statement, values), BRIEF_SECONDS);

/** Within a transaction of `yielding`: takes a lock as that would, without undoing the work so far. */
export function whenFree(connection: Connection, signal: AbortSignal | undefined, lock: Pg): Promise<void> {
  async function attempt() {
    await connection.script(pg`SAVEPOINT locking`);
    await connection.script(lock).catch(async (error) => {
      await connection.script(pg`ROLLBACK TO locking; RELEASE locking`);
      throw error;
    });
    await connection.script(pg`RELEASE locking`);
  }
  return patiently(attempt, signal, PATIENCE_SECONDS);
}

function patiently<T>(attempt: () => Promise<T>, signal: AbortSignal | undefined, patienceSeconds: number): Promise<T> {
  return retrying(attempt, {
    retries: Number.POSITIVE_INFINITY,
    maxRetryTime: patienceSeconds * 1000,
    minTimeout: 10,
    factor: 1.2,
    maxTimeout: 2000,
    randomize: true,
    shouldRetry: ({ error }) => isContention(error),
    signal,
  }).catch((cause) => {
    if (!isContention(cause)) throw cause;
    throw new ColdtierError({
      code: "TABLE_BUSY",
      message: `Another transaction has kept the table or some of its rows locked for ${roughly(patienceSeconds)}.`,
      hint: "Find it in pg_stat_activity, and run this again once it has ended. What is done so far stays done.",
      cause,
    });
  });
}
