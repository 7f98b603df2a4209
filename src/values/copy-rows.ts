import { ColdtierError } from "../errors.ts";
import { throwPostgresFailure } from "../lakebase/failure.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Lakehouse } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import type { Pg } from "../sql/postgres.ts";

/** Long enough for a statement to wait in a busy warehouse's queue. */
const STALL_MINUTES = 10;
const LINE_FEED = 0x0a;

/** Feeds the lines of each query into `target`, which is `table (columns)`. `report` gets the rows sent so far. */
export async function copyRows(
  project: Project,
  connection: Connection,
  target: Pg,
  { queries, batchRows, between }: { queries: readonly Sql[]; batchRows: number; between?: () => Promise<void> },
  report: (rows: number) => void,
): Promise<void> {
  const lakehouse = await project.lakehouse();
  let sent = 0;
  for (const [index, query] of queries.entries()) {
    if (index > 0) await between?.();
    const batches = watched(lakehouse, query, batchRows, project.signal);
    // The first batch comes once the slice has been downloaded, so no COPY waits on the lakehouse.
    const first = await batches.next();
    async function* lines() {
      for (let next = first; !next.done; next = await batches.next()) {
        const batch = next.value;
        yield batch;
        for (let at = batch.indexOf(LINE_FEED); at >= 0; at = batch.indexOf(LINE_FEED, at + 1)) sent++;
        report(sent);
      }
    }
    await connection
      .copy(target, lines())
      .catch(throwPostgresFailure)
      .finally(() => void batches.return());
  }
  project.signal?.throwIfAborted();
}

/** A query's batches. It gives up on a result that stalls, and on Ctrl-C, without waiting for the engine to agree. */
async function* watched(lakehouse: Lakehouse, query: Sql, batchRows: number, interruption?: AbortSignal) {
  const stall = new AbortController();
  const signal = interruption ? AbortSignal.any([interruption, stall.signal]) : stall.signal;
  const batches = lakehouse.stream(query, { signal, batchRows })[Symbol.asyncIterator]();
  try {
    while (true) {
      signal.throwIfAborted();
      let giveUp = () => {};
      const timer = setTimeout(() => stall.abort(stalled()), STALL_MINUTES * 60_000);
      const next = await new Promise<IteratorResult<Uint8Array>>((resolve, reject) => {
        giveUp = () => reject(signal.reason);
        signal.addEventListener("abort", giveUp);
        batches.next().then(resolve, reject);
      }).finally(() => {
        clearTimeout(timer);
        signal.removeEventListener("abort", giveUp);
      });
      if (next.done) return;
      yield next.value;
    }
  } finally {
    const closed = batches.return?.().catch(() => {});
    if (!signal.aborted) await closed;
  }
}

function stalled(): ColdtierError {
  return new ColdtierError({
    code: "LAKEHOUSE_STALLED",
    message: `The lakehouse sent no rows for ${STALL_MINUTES} minutes.`,
    hint: "Check the warehouse, then run it again. Finished chunks are not loaded again.",
  });
}
