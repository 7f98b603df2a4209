import { databricks } from "../sql/dialect.ts";
import type { Sql } from "../sql/fragment.ts";
import { type connectDriver, driverFailure, isSessionGone } from "./driver.ts";
import type { StreamOptions, Trace } from "./lakehouse.ts";

type Client = Awaited<ReturnType<typeof connectDriver>>["client"];
type Session = Awaited<ReturnType<Client["openSession"]>>;

const ROWS_PER_FETCH = 20_000;

/** Runs statements on a client's sessions, and yields their rows in batches. */
export function runnerOn(client: Client, trace?: Trace) {
  // A session serves one statement at a time. One that saw a failure is not reused.
  const idle: Session[] = [];

  async function start(text: string, maxRows: number) {
    for (;;) {
      const reused = idle.pop();
      const session = reused ?? (await client.openSession());
      try {
        if (!reused) {
          const setting = await session.executeStatement("SET TIME ZONE 'UTC'");
          await setting.finished();
          await setting.close();
        }
        return { session, operation: await session.executeStatement(text, { maxRows }) };
      } catch (error) {
        await session.close().catch(() => {});
        if (!reused || !isSessionGone(error)) throw error;
      }
    }
  }

  return async function* run(statement: Sql, { signal, batchRows }: StreamOptions = {}): AsyncGenerator<object[]> {
    const maxRows = Math.min(batchRows ?? ROWS_PER_FETCH, ROWS_PER_FETCH);
    signal?.throwIfAborted();
    const text = statement.render(databricks);
    trace?.(text);
    const fail = (error: unknown): never => {
      signal?.throwIfAborted();
      throw driverFailure(error);
    };
    const { session, operation } = await start(text, maxRows).catch(fail);
    const cancel = () => void operation.cancel().catch(() => {});
    signal?.addEventListener("abort", cancel);
    let reusable = false;
    try {
      do {
        signal?.throwIfAborted();
        yield await operation.fetchChunk({ maxRows, disableBuffering: true });
      } while (await operation.hasMoreRows());
      signal?.throwIfAborted();
      reusable = true;
    } catch (error) {
      fail(error);
    } finally {
      signal?.removeEventListener("abort", cancel);
      await operation.close().catch(() => {});
      if (reusable) idle.push(session);
      else await session.close().catch(() => {});
    }
  };
}
