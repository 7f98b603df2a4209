import { isDeepStrictEqual } from "node:util";
import { readBacklog } from "../../archive/backlog.ts";
import { readState } from "../../archive/state.ts";
import { ColdtierError } from "../../errors.ts";
import { listChunks, listPartitions } from "../../lakebase/chunks.ts";
import type { Connection } from "../../lakebase/lakebase.ts";
import type { Project } from "../../project.ts";
import type { Column } from "../../sql/types.ts";
import { sameName } from "../../text.ts";
import type { Range } from "../../time.ts";
import type { ComparedColumn } from "../../values/checksum.ts";
import type { Mirrored } from "../mirror.ts";
import { type LakehouseSide, lakehouseSide } from "./lakehouse-side.ts";
import { type Findings, narrow } from "./narrow.ts";
import { postgresSide } from "./postgres-side.ts";
import { type Segment, sameTotal, segmentsOf } from "./segments.ts";
import { withSnapshot } from "./snapshot.ts";

const MOST_EXAMPLES = 20;
const ATTEMPTS = 3;

export interface CompareOptions extends Partial<Range> {
  waitSeconds?: number | undefined;
}

export interface ComparedSegment extends Findings {
  segment: Segment;
  rows: { table: number; shadow: number; archive: number };
}

export interface Compared {
  segments: ComparedSegment[];
  lakehouse: LakehouseSide;
}

/**
 * Compares a table, its shadow and its archive. The archive's cursor is read before Postgres' snapshot is taken, so
 * whatever is written during the comparison shows as unapplied.
 */
export async function compareTiers(project: Project, source: Mirrored, options: CompareOptions): Promise<Compared> {
  const lakebase = await project.lakebase();
  const list = () => lakebase.withConnection((connection) => listSegments(connection, source, options));
  for (let attempt = 1; ; attempt++) {
    const segments = await list();
    const outcome = await compareSegments(project, source, segments, options).then(
      (compared) => ({ compared }),
      (error: unknown) => ({ error }),
    );
    // No snapshot keeps a partition that retention drops meanwhile.
    const hot = new Set((await list()).map((segment) => segment.partition?.oid));
    if (attempt < ATTEMPTS && segments.some(({ partition }) => partition && !hot.has(partition.oid))) continue;
    if ("error" in outcome) throw outcome.error;
    return outcome.compared;
  }
}

async function listSegments(connection: Connection, source: Mirrored, range: Partial<Range>): Promise<Segment[]> {
  if (source.kind === "chronotable") return segmentsOf(await listChunks(connection, source), range);
  const [partition] = await listPartitions(connection, source);
  const hasTime = source.columns.some((column) => column.name === source.time);
  return segmentsOf([], hasTime ? range : {}).map((segment) => ({ ...segment, partition, isChunk: true }));
}

async function compareSegments(
  project: Project,
  source: Mirrored,
  segments: Segment[],
  { waitSeconds }: CompareOptions,
) {
  const { signal } = project;
  const state = await readState(project, source.table);
  const backlog = await readBacklog(project, state);
  if (backlog.changed) throw new ColdtierError(backlog.changed);
  const columns = comparedColumns(source, state.definition.columns);
  const time = columns.find((column) => column.postgresName === source.time);
  const late = backlog.events > 0 && (state.definition.system !== "current" || !backlog.oldestAt);
  const lakehouse = lakehouseSide(project, { state, columns, time, late });

  return withSnapshot({ lakebase: await project.lakebase(), source, signal }, async (snapshot): Promise<Compared> => {
    const postgres = postgresSide(snapshot.query, source, columns);
    const [{ table, shadowForTable, shadow }, archive] = await Promise.all([
      postgres.segmentTotals(segments),
      lakehouse.segmentTotals(segments),
    ]);
    const compared: ComparedSegment[] = [];
    let examples = MOST_EXAMPLES;
    for (const [index, segment] of segments.entries()) {
      const [inTable, inShadow, inArchive] = [table.get(index), shadow.get(index), archive.get(index)];
      const rows = { table: inTable?.rows ?? 0, shadow: inShadow?.rows ?? 0, archive: inArchive?.rows ?? 0 };
      let findings: Findings = { counts: {}, examples: [], stale: [] };
      if (!segment.partition && !inShadow) findings.counts.unchecked = rows.archive;
      else if (
        !sameTotal(inShadow, inArchive) ||
        (segment.partition && !sameTotal(inTable, shadowForTable.get(index)))
      ) {
        findings = await narrow({ postgres, lakehouse, snapshot, waitSeconds, signal }, segment, examples);
      }
      examples -= findings.examples.length;
      if (segment.isChunk || inShadow || inArchive) compared.push({ segment, rows, ...findings });
    }
    return { segments: compared, lakehouse };
  });
}

function comparedColumns(source: Mirrored, archived: readonly Column[]): ComparedColumn[] {
  const names = (columns: readonly { name: string }[]) => columns.map(({ name }) => name.toLowerCase()).sort();
  if (!isDeepStrictEqual(names(source.columns), names(archived))) {
    throw new ColdtierError({
      code: "COLUMNS_DIFFER",
      kind: "check",
      table: source.table,
      message: `The table has the columns ${names(source.columns).join(", ")}, and its history has ${names(archived).join(", ")}.`,
      hint: "Once the feed has written its new snapshot, run `coldtier deploy-views`.",
    });
  }
  return source.columns.map(({ name, baseType }) => ({
    ...(archived.find((column) => sameName(column.name, name)) as Column),
    postgresName: name,
    postgresType: baseType,
  }));
}
