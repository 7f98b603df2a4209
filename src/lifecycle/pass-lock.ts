import { setTimeout } from "node:timers/promises";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";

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
  for (let tries = 0; ; tries++) {
    const result = await withPassLock<T | typeof BUSY>(project, table, work, async () => BUSY);
    if (result !== BUSY) return result;
    if (tries === 0)
      project.notify({
        kind: "step",
        table,
        message: "waiting for a pass of maintain, a restore or an erasure to end",
      });
    await setTimeout(1000, undefined, { signal: project.signal });
  }
}
