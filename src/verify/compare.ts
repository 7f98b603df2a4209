import { readBacklog } from "../archive/backlog.ts";
import { comparedColumns } from "../archive/compared.ts";
import { readInherited } from "../archive/lift.ts";
import { readStanding, type Standing } from "../archive/standing.ts";
import { type ArchiveState, readState } from "../archive/state.ts";
import { ColdtierError } from "../errors.ts";
import { type Mirrored, refuseVirtual } from "../lakets/mirror.ts";
import { countDifferences } from "../lakets/reconcile.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { retrying } from "../retry.ts";
import type { Range } from "../time.ts";
import { sameTotal } from "../values/checksum.ts";
import { isBounded } from "../values/spans.ts";
import { type LakehouseSide, lakehouseSide } from "./lakehouse-side.ts";
import type { OutdatedLate } from "./late.ts";
import { type Loss, lossJudge } from "./loss.ts";
import { type Comparison, type Findings, narrow, noFindings } from "./narrow.ts";
import { postgresSide, within } from "./postgres-side.ts";
import { judgeSealed } from "./sealed.ts";
import { holderOf, listSegments, type Segment } from "./segments.ts";
import { withSnapshot } from "./snapshot.ts";
import { wasTruncated } from "./truncated.ts";

const MOST_EXAMPLES = 20;
const ATTEMPTS = 3;

export interface CompareOptions extends Partial<Range>, Pick<Comparison, "listsStale" | "rowsPerRound"> {
  waitSeconds?: number | undefined;
}

export interface ComparedSegment extends Findings, Loss {
  segment: Segment;
  rows: { table: number; shadow: number; archive: number };
  /** In a late partition, its stale rows. */
  late?: OutdatedLate;
}

export interface Compared {
  source: Mirrored;
  state: ArchiveState;
  standing: Standing;
  range: Partial<Range>;
  segments: ComparedSegment[];
  lakehouse: LakehouseSide;
}

/**
 * Compares a table, its shadow and its archive. The archive's cursor is read before Postgres' snapshot is taken, so
 * whatever is written during the comparison shows as unapplied.
 */
export async function compareTiers(project: Project, source: Mirrored, options: CompareOptions): Promise<Compared> {
  await inPostgres(project, (connection) => refuseVirtual(connection, source));
  // No snapshot keeps a partition that retention drops meanwhile.
  const dropped = new Error("A partition was dropped during the comparison.");
  async function compare(attempt: number) {
    const state = await readState(project, source.table);
    const list = () => inPostgres(project, (connection) => listSegments(connection, source, options, state.sealing));
    const segments = await list();
    return compareSegments(project, source, state, segments, options).finally(async () => {
      const left = new Set((await list()).map((segment) => holderOf(segment)?.oid));
      if (attempt < ATTEMPTS && segments.map(holderOf).some((each) => each && !left.has(each.oid))) throw dropped;
    });
  }
  return retrying(compare, { retries: ATTEMPTS - 1, minTimeout: 0, shouldRetry: ({ error }) => error === dropped });
}

async function compareSegments(
  project: Project,
  source: Mirrored,
  state: ArchiveState,
  segments: Segment[],
  options: CompareOptions,
) {
  const { signal } = project;
  const backlog = await readBacklog(project, state);
  if (backlog.changed) throw new ColdtierError(backlog.changed);
  const columns = comparedColumns(project, source, state.definition);
  const time = columns.find((column) => column.postgresName === source.time);
  const late = backlog.events > 0 && (state.definition.system !== "current" || !backlog.oldestAt);
  const lakehouse = lakehouseSide(project, {
    state,
    columns,
    time,
    late,
    isInherited: await readInherited(project, state),
  });
  const standing = await inPostgres(project, (connection) => readStanding(project, connection, source, state));

  return withSnapshot({ lakebase: await project.lakebase(), source, signal }, async (snapshot): Promise<Compared> => {
    const postgres = postgresSide(snapshot.query, source, columns);
    const { waitSeconds, listsStale, rowsPerRound } = options;
    const comparison = { postgres, lakehouse, snapshot, state, listsStale, rowsPerRound, waitSeconds, signal };
    const judgeLoss = lossJudge(project, source, comparison);
    const [{ table, shadowForTable, shadow }, archive] = await Promise.all([
      postgres.segmentTotals(segments),
      lakehouse.segmentTotals(segments),
    ]);
    const compared: ComparedSegment[] = [];
    let examples = MOST_EXAMPLES;
    for (const [index, segment] of segments.entries()) {
      const [inTable, inShadow, inArchive] = [table.get(index), shadow.get(index), archive.get(index)];
      const rows = { table: inTable?.rows ?? 0, shadow: inShadow?.rows ?? 0, archive: inArchive?.rows ?? 0 };
      const unmirrored = inTable ? await missingLateRows(snapshot, source, segment) : 0;
      let findings = noFindings();
      if (segment.isSealed && isBounded(segment)) {
        // A RollUp's shadow has whatever LakeTS has made of a cold bucket since.
        if (source.kind === "chronotable" && inShadow && !sameTotal(inShadow, inArchive))
          findings.counts = await judgeSealed(project, source, comparison, segment, rows.shadow);
        if (unmirrored) findings.counts["not-in-shadow"] = unmirrored;
      } else if (!segment.partition && !inShadow && !unmirrored) findings.counts.unchecked = rows.archive;
      else if (
        unmirrored ||
        !sameTotal(inShadow, inArchive) ||
        (segment.partition && !sameTotal(inTable, shadowForTable.get(index)))
      ) {
        findings = await narrow(comparison, unmirrored ? segment : { ...segment, late: undefined }, examples);
      }
      examples -= findings.examples.length;
      if (!inTable && !inShadow && !inArchive && isFiller(segment.whole ?? segment)) continue;
      compared.push({ segment, rows, ...findings, ...(await judgeLoss(segment, findings)) });
    }
    const lacking = compared.filter(({ counts }) => counts["not-in-shadow"]);
    if (lacking.length > 0 && !state.definition.key && (await wasTruncated(project, source, state)))
      for (const each of lacking) each.isTruncated = true;
    const range = { ...(options.from && { from: options.from }), ...(options.to && { to: options.to }) };
    return { source, state, standing, range, segments: compared, lakehouse };
  });
}

/** What lies between chunks, even if a wider or a default partition covers it. */
const isFiller = ({ isChunk, partition, from, to }: Segment) =>
  !isChunk || (partition && (partition.from !== from || partition.to !== to));

async function missingLateRows(snapshot: Comparison["snapshot"], source: Mirrored, segment: Segment) {
  if (!segment.late) return 0;
  const work = { source, partition: segment.late, only: within(source, segment), late: true };
  return (await countDifferences(snapshot, work)).missing;
}
