import { setTimeout } from "node:timers/promises";
import { type Copies, type Fault, isFault, judge, NO_COPIES, type Verdict } from "./judge.ts";
import type { LakehouseSide } from "./lakehouse-side.ts";
import type { PostgresSide, Values } from "./postgres-side.ts";
import { around, type Grid, gridOf, type Segment, sameTotal } from "./segments.ts";
import type { Snapshot } from "./snapshot.ts";

/** One round brings this many rows' hashes into memory, or one bucket's if that is more. */
const ROWS_PER_ROUND = 200_000;
const POLL_MS = 2000;

export interface Comparison {
  postgres: PostgresSide;
  lakehouse: LakehouseSide;
  snapshot: Snapshot;
  waitSeconds: number | undefined;
  signal: AbortSignal | undefined;
}

/** A row that is wrong, and how often each tier has it. */
export interface Difference {
  fault: Fault;
  /** Null where the chunk is not hot. */
  table: number | null;
  shadow: number;
  archive: number;
  row: Values;
}

export interface Findings {
  /** Copies of rows, by verdict. */
  counts: Partial<Record<Verdict, number>>;
  examples: Difference[];
  /** Rows of a hot chunk of which the archive has `excess` more than the table's `keep`, all inherited. */
  stale: { hash: string; keep: number; excess: number }[];
  /** Some of the rows that the shadow lacks were pruned from it, and `--keep-removed` has kept them in the archive. */
  lacksKept?: boolean;
}

/** Finds the rows behind a segment's mismatch. Only the hashes of the buckets that differ leave the engines. */
export async function narrow(comparison: Comparison, segment: Segment, examples: number): Promise<Findings> {
  const whole = gridOf(segment);
  const [{ table, shadow }, archive] = await Promise.all([
    comparison.postgres.bucketTotals(segment, whole),
    comparison.lakehouse.bucketTotals(whole),
  ]);
  const findings: Findings = { counts: {}, examples: [], stale: [] };
  const tally = (verdict: Verdict, rows: number) => {
    findings.counts[verdict] = (findings.counts[verdict] ?? 0) + rows;
  };

  const rounds: { buckets: number[]; rows: number }[] = [];
  let shown = 0;
  for (const bucket of [...new Set([...table.keys(), ...shadow.keys(), ...archive.keys()])].sort((a, b) => a - b)) {
    const [inTable, inShadow, inArchive] = [table.get(bucket), shadow.get(bucket), archive.get(bucket)];
    if (sameTotal(inShadow, inArchive) && (!segment.partition || sameTotal(inTable, inShadow))) continue;
    const rows = Math.max(inTable?.rows ?? 0, inShadow?.rows ?? 0, inArchive?.rows ?? 0);
    // Rows that never left the table need no closer look, except to show some.
    if (!inShadow && !inArchive && shown++ >= examples) {
      tally("not-in-shadow", rows);
      continue;
    }
    const round = rounds.at(-1);
    if (round && round.rows + rows <= ROWS_PER_ROUND) round.rows += rows;
    else rounds.push({ buckets: [], rows });
    rounds.at(-1)?.buckets.push(bucket);
  }

  for (const { buckets } of rounds) {
    const grid = around(whole, buckets);
    const judged = await judgeBuckets(comparison, segment, grid, buckets);
    for (const { hash, copies, verdict, rows } of judged) {
      tally(verdict, rows);
      const isKept =
        copies.removes > 0 && copies.unapplied === 0 && copies.archive - copies.inherited > Math.max(copies.history, 0);
      if (verdict === "not-in-shadow" && isKept) findings.lacksKept = true;
      const excess = Math.min(copies.inherited, copies.archive - (copies.table ?? Infinity));
      if (excess > 0 && isFault(verdict)) findings.stale.push({ hash, keep: copies.table ?? 0, excess });
    }
    const wrong = judged.filter((each) => isFault(each.verdict)).slice(0, examples - findings.examples.length);
    findings.examples.push(...(await describe(comparison, segment, grid, wrong)));
  }
  return findings;
}

interface Judged {
  hash: string;
  copies: Copies;
  verdict: Verdict;
  rows: number;
}

async function judgeBuckets(
  comparison: Comparison,
  segment: Segment,
  grid: Grid,
  buckets: number[],
): Promise<Judged[]> {
  const { postgres, lakehouse, snapshot, waitSeconds, signal } = comparison;
  const inPostgres = await postgres.copies(segment, grid, buckets);
  const deadline = snapshot.takenAt + (waitSeconds ?? Infinity) * 1000;
  for (;;) {
    // The feed is asked first, so that the history is read after whatever it has vouched for.
    const everything = Date.now() >= deadline || (await snapshot.feedHasPassed());
    const inLakehouse = await lakehouse.copies(grid, buckets);
    const judgeAll = (deletes: boolean) =>
      [...new Set([...inPostgres.keys(), ...inLakehouse.keys()])].flatMap((hash) => {
        const { table = 0, shadow = 0 } = inPostgres.get(hash) ?? {};
        const copies = { ...(inLakehouse.get(hash) ?? NO_COPIES), table: segment.partition && table, shadow };
        const judgement = judge(copies, { everything, deletes });
        return judgement ? [{ hash, copies, ...judgement }] : [];
      });

    const judged = judgeAll(false);
    const undelivered = judged.filter((each) => each.verdict === "undelivered");
    if (undelivered.length === 0) return judged;
    if (waitSeconds === undefined) {
      // A row that was delivered twice looks like one of two equal rows whose delete is on its way.
      const doubled = undelivered.some(({ copies }) => copies.shadow > 0 && copies.history > copies.shadow);
      const removals = doubled ? await lakehouse.removals() : undefined;
      if (removals === undefined || !(await snapshot.countsDeletes(removals))) return judged;
      for (const [hash, copies] of await lakehouse.copies(grid, buckets)) inLakehouse.set(hash, copies);
      return judgeAll(true);
    }
    await setTimeout(Math.max(0, Math.min(POLL_MS, deadline - Date.now())), undefined, { signal });
  }
}

async function describe({ postgres, lakehouse }: Comparison, segment: Segment, grid: Grid, wrong: Judged[]) {
  const hashes = wrong.map((each) => each.hash);
  const values = hashes.length > 0 ? await postgres.values(segment, grid, hashes) : new Map<string, Values>();
  const archived = hashes.filter((hash) => !values.has(hash));
  for (const [hash, row] of archived.length > 0 ? await lakehouse.values(grid, archived) : []) values.set(hash, row);
  return wrong
    .map(({ hash, verdict, copies: { table = null, shadow, archive } }): Difference => {
      return { fault: verdict as Fault, table, shadow, archive, row: values.get(hash) ?? {} };
    })
    .sort((a, b) => (JSON.stringify(a.row) < JSON.stringify(b.row) ? -1 : 1));
}
