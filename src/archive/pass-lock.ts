import { ColdtierError } from "../errors.ts";
import type { Connection, Lakebase } from "../lakebase/lakebase.ts";
import type { Lakehouse } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import { untilSettled } from "../until-settled.ts";
import { requirePair, witnessOrWarn } from "./pairing.ts";

const BUSY = Symbol();

/**
 * Runs `work` while nothing else takes an irreversible step on the table, or else `otherwise`. The project that `work`
 * gets commits nothing once the lock is lost.
 */
export async function withPassLock<T>(
  project: Project,
  table: string,
  work: (held: Project) => Promise<T>,
  otherwise: () => Promise<T>,
) {
  const lakebase = await project.lakebase();
  if (!lakebase.hasSessions) return work(project);
  return lakebase.withConnection(async (connection) => {
    const statement = pg`SELECT pg_try_advisory_lock(hashtextextended($1, 0)) AS taken`;
    const [lock] = await connection.query(statement, [`coldtier pass ${table}`]);
    return lock?.taken ? work(fenced(project, lakebase, () => requireAlive(connection, table))) : otherwise();
  });
}

/** The lock lasts as long as its session. */
async function requireAlive(connection: Connection, table: string): Promise<void> {
  await connection.query(pg`SELECT`).catch((cause) => {
    const message = "The connection that held the table's lock was lost, so another command may be at work on it.";
    const hint = "Run it again. What is done so far stays done.";
    throw new ColdtierError({ code: "LAKEBASE_UNREACHABLE", table, message, hint, cause });
  });
}

/** `check` comes before each statement in the lakehouse, and before each commit in Postgres. */
function fenced(project: Project, lakebase: Lakebase, check: () => Promise<void>): Project {
  const guard = (connection: Connection<string>): Connection<string> => ({
    ...connection,
    script: async (text) => (text === "COMMIT" ? check().then(() => connection.script(text)) : connection.script(text)),
  });
  return {
    ...project,
    lakebase: async () => ({
      ...lakebase,
      withConnection: (work) => lakebase.withConnection((each) => work(guard(each))),
    }),
    async lakehouse(): Promise<Lakehouse> {
      const lakehouse = await project.lakehouse();
      return { ...lakehouse, query: (statement, options) => check().then(() => lakehouse.query(statement, options)) };
    },
  };
}

/** For a command: waits for the lock, runs `work` if the two sides are a pair, and has both record what it did. */
export async function betweenPasses<T>(project: Project, table: string, work: (held: Project) => Promise<T>) {
  async function act(held: Project): Promise<T> {
    await requirePair(held, table);
    const result = await work(held);
    await witnessOrWarn(held, table);
    return result;
  }
  const attempt = (earlier: unknown) =>
    withPassLock<T | typeof BUSY>(project, table, act, async () => {
      const message = "waiting for a pass of maintain, or another command, to end";
      if (!earlier) project.notify({ kind: "step", table, message });
      return BUSY;
    });
  return (await untilSettled(attempt, (result) => result === BUSY, { signal: project.signal, isCheap: true })) as T;
}
