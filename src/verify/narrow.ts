import type { ArchiveState } from "../archive/state.ts";
import { sameTotal } from "../values/checksum.ts";
import type { Totals } from "../values/totals.ts";
import { type Copies, type Fault, isFault, judge, NO_COPIES, type Verdict } from "./judge.ts";
import type { LakehouseSide } from "./lakehouse-side.ts";
import { type Patience, whenDelivered } from "./patience.ts";
import type { PostgresSide, Values } from "./postgres-side.ts";
import { around, type Grid, gridOf, type Segment } from "./segments.ts";

/** One round brings about this many rows' hashes into memory, from each side. */
const ROWS_PER_ROUND = 20_000;

export interface Comparison extends Patience {
  postgres: PostgresSide;
  lakehouse: LakehouseSide;
  state: ArchiveState;
  /** List the stale rows, for a repair. */
  listsStale?: boolean | undefined;
  rowsPerRound?: number | undefined;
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
  /** Inherited copies in a hot chunk that the table does not have. */
  stale: number;
  /** Those rows, as pairs of a hash and the number of copies that the table has. */
  staleRows: BigInt64Array[];
  /** Of `archive-differs`: copies that the key leaves out of the view too. */
  underKey: number;
  /** Copies by which the history differs from the shadow, with no event of theirs under way to the archive. */
  unfed: number;
  /** Slices of time in which only the table has no row. */
  emptySlices: number;
  /** Inherited copies that the table lacks, and that are not called stale only because an event near them is waiting. */
  unjudged: number;
  /** The archive still has rows that the shadow lacks: `--keep-removed` kept them, or the shadow was truncated. */
  isTruncated?: boolean;
}

export const noFindings = (): Findings => ({
  counts: {},
  examples: [],
  stale: 0,
  staleRows: [],
  underKey: 0,
  unfed: 0,
  emptySlices: 0,
  unjudged: 0,
});

/**
 * An inherited row that is older than a column differs from its own present form, until that takes it over. Removing
 * it before then would lose its values in retired columns. So it is pending while the table has a row, in the same
 * slice of time, that the archive has yet to get.
 */
interface Takeovers {
  /** The slices with such a row in the table, and those in which an older row was called stale. */
  awaited: Set<number>;
  doubted: Set<number>;
}

/** Finds the rows behind a segment's mismatch. Only the hashes of the buckets that differ leave the engines. */
export async function narrow(comparison: Comparison, segment: Segment, examples: number): Promise<Findings> {
  const takeovers: Takeovers = { awaited: new Set(), doubted: new Set() };
  const findings = await examineAll(comparison, segment, examples, takeovers);
  const wasHasty = [...takeovers.doubted].some((slice) => takeovers.awaited.has(slice));
  return wasHasty ? examineAll(comparison, segment, examples, takeovers) : findings;
}

const sliceOf = ({ spread }: Grid, bucket: number) => Math.floor(bucket / spread);

async function examineAll(comparison: Comparison, segment: Segment, examples: number, takeovers: Takeovers) {
  const { rowsPerRound = ROWS_PER_ROUND } = comparison;
  const whole = gridOf(segment);
  const [{ table, shadow }, archive] = await Promise.all([
    comparison.postgres.bucketTotals(segment, whole),
    comparison.lakehouse.bucketTotals(whole),
  ]);
  const findings = noFindings();
  const slices = (...sides: Totals[]) =>
    new Set(sides.flatMap((side) => [...side.keys()].map((bucket) => sliceOf(whole, bucket)))).size;
  findings.emptySlices = slices(table, shadow, archive) - slices(table);

  const rounds: { buckets: number[]; rows: number }[] = [];
  let shown = 0;
  for (const bucket of [...new Set([...table.keys(), ...shadow.keys(), ...archive.keys()])].sort((a, b) => a - b)) {
    const [inTable, inShadow, inArchive] = [table.get(bucket), shadow.get(bucket), archive.get(bucket)];
    if (sameTotal(inShadow, inArchive) && (sameTotal(inTable, inShadow) || !(segment.partition || inTable))) continue;
    const rows = Math.max(inTable?.rows ?? 0, inShadow?.rows ?? 0, inArchive?.rows ?? 0);
    // Rows that never left the table need no closer look, except to show some.
    if (!inShadow && !inArchive && shown++ >= examples) {
      tally(findings, "not-in-shadow", rows);
      takeovers.awaited.add(sliceOf(whole, bucket));
      continue;
    }
    const round = rounds.at(-1);
    if (round && round.rows + rows <= rowsPerRound) round.rows += rows;
    else rounds.push({ buckets: [], rows });
    rounds.at(-1)?.buckets.push(bucket);
  }

  for (const { buckets, rows } of rounds) {
    const of = Math.ceil(rows / rowsPerRound);
    for (let nth = 0; nth < of; nth++) {
      const grid = { ...around(whole, buckets), share: of > 1 ? { nth, of } : undefined };
      await examine(comparison, { segment, grid, buckets, examples, takeovers }, findings);
    }
  }
  return findings;
}

function tally({ counts }: Findings, verdict: Verdict, rows: number): void {
  counts[verdict] = (counts[verdict] ?? 0) + rows;
}

interface Round {
  segment: Segment;
  grid: Grid;
  buckets: number[];
  /** How many the findings may have in all. */
  examples: number;
  takeovers: Takeovers;
}

async function examine(comparison: Comparison, round: Round, findings: Findings): Promise<void> {
  const { segment, grid, buckets, takeovers } = round;
  const found = await judgeBuckets(comparison, round);
  for (const { bucket, copies } of found)
    if (bucket !== undefined && (copies.table ?? 0) > copies.archive) takeovers.awaited.add(sliceOf(grid, bucket));
  const mayBeTaken = ({ olderIn }: Copies) => olderIn !== undefined && takeovers.awaited.has(olderIn);
  const judged = found.map(
    (each): Judged =>
      each.verdict === "stale-inherited" && mayBeTaken(each.copies) ? { ...each, verdict: "unapplied" } : each,
  );
  const mayBeKey = comparison.state.definition.key && judged.some(({ verdict }) => verdict === "archive-differs");
  const viewed = mayBeKey ? await comparison.lakehouse.viewed(grid, buckets) : undefined;
  const stale: bigint[] = [];
  for (const { hash, copies, verdict, rows } of judged) {
    tally(findings, verdict, rows);
    const { table, shadow, archive, inherited, removes, unapplied } = copies;
    const history = Math.max(copies.history, 0);
    if (verdict === "archive-differs" && viewed && archive === Number(viewed.has(hash))) findings.underKey += rows;
    if (verdict === "unapplied" && removes === 0 && copies.olderIn === undefined)
      findings.unjudged += Math.max(Math.min(inherited, archive - shadow), 0);
    if (unapplied === 0) findings.unfed += Math.abs(shadow - history);
    const excess =
      segment.partition && isFault(verdict) ? Math.min(inherited, archive - copies.held - (table ?? 0)) : 0;
    if (excess <= 0 || mayBeTaken(copies)) continue;
    if (copies.olderIn !== undefined) takeovers.doubted.add(copies.olderIn);
    findings.stale += excess;
    if (comparison.listsStale) stale.push(BigInt(hash), BigInt(table ?? 0));
  }
  if (stale.length > 0) findings.staleRows.push(BigInt64Array.from(stale));
  const wrong = judged.filter((each) => isFault(each.verdict)).slice(0, round.examples - findings.examples.length);
  findings.examples.push(...(await describe(comparison, segment, grid, wrong)));
}

interface Judged {
  hash: string;
  /** Undefined if Postgres does not have the row. */
  bucket: number | undefined;
  copies: Copies;
  verdict: Verdict;
  rows: number;
}

const isUndelivered = ({ verdict }: Judged) => verdict === "undelivered";

async function judgeBuckets(comparison: Comparison, { segment, grid, buckets }: Round): Promise<Judged[]> {
  const { postgres, lakehouse, snapshot, waitSeconds } = comparison;
  const inPostgres = await postgres.copies(segment, grid, buckets);
  async function look(everything: boolean, deletes = false): Promise<Judged[]> {
    const inLakehouse = await lakehouse.copies(grid, buckets);
    return [...new Set([...inPostgres.keys(), ...inLakehouse.keys()])].flatMap((hash) => {
      const { bucket, table = 0, shadow = 0 } = inPostgres.get(hash) ?? {};
      const { archive, inherited, held, history, removes, unapplied, replays, olderIn } =
        inLakehouse.get(hash) ?? NO_COPIES;
      // A late partition speaks for the rows that it has, and not for those that it lacks.
      const inTable = segment.partition || table > shadow ? table : undefined;
      const copies = {
        table: inTable,
        shadow,
        archive,
        inherited,
        held,
        history,
        removes,
        unapplied,
        replays,
        olderIn,
      };
      const judgement = judge(copies, { everything, deletes });
      return judgement ? [{ hash, bucket, copies, verdict: judgement.verdict, rows: judgement.rows }] : [];
    });
  }

  const judged = await whenDelivered(comparison, look, (found) => found.some(isUndelivered));
  if (waitSeconds !== undefined) return judged;
  // A row that was delivered twice looks like one of two equal rows whose delete is on its way.
  const doubled = judged
    .filter(isUndelivered)
    .some(({ copies }) => copies.shadow > 0 && copies.history > copies.shadow);
  return doubled && (await snapshot.countsDeletes(await lakehouse.removals())) ? look(false, true) : judged;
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
