import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import { untilSettled } from "../until-settled.ts";

const BUSY = Symbol();

/** Runs `work` while nothing else clears, seals, prunes, restores or erases in the table, or else `otherwise`. */
export async function withPassLock<T>(
  project: Project,
  table: string,
  work: () => Promise<T>,
  otherwise: () => Promise<T>,
) {
  const lakebase = await project.lakebase();
  if (!lakebase.hasSessions) return work();
  return lakebase.withConnection(async (connection) => {
    const statement = pg`SELECT pg_try_advisory_lock(hashtextextended($1, 0)) AS taken`;
    const [lock] = await connection.query(statement, [`coldtier pass ${table}`]);
    return lock?.taken ? work() : otherwise();
  });
}

/** The same, but it waits for its turn. */
export async function betweenPasses<T>(project: Project, table: string, work: () => Promise<T>): Promise<T> {
  const attempt = (earlier: unknown) =>
    withPassLock<T | typeof BUSY>(project, table, work, async () => {
      const message = "waiting for a pass of maintain, a restore or an erasure to end";
      if (!earlier) project.notify({ kind: "step", table, message });
      return BUSY;
    });
  return (await untilSettled(attempt, (result) => result === BUSY, { signal: project.signal, isCheap: true })) as T;
}
