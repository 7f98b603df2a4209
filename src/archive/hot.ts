import { messageOf } from "../errors.ts";
import { throwPostgresFailure } from "../lakebase/failure.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { listSources, type Shadow, type Source } from "../lakets/catalog.ts";
import { inChunk, outlineChunks } from "../lakets/chunks.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import { joinPg, type Pg, pg, quoteName } from "../sql/postgres.ts";
import { sameName } from "../text.ts";
import {
  type ComparedColumn,
  lakehouseRowHash,
  lakehouseRowText,
  postgresRowHash,
  postgresRowText,
} from "../values/checksum.ts";
import type { OpenRange } from "../values/ranges.ts";
import { covers } from "../values/spans.ts";
import type { Definition } from "./definition.ts";
import { readFeeder, standingOf } from "./feeder.ts";
import type { ArchiveState } from "./state.ts";
import { stopError } from "./stops.ts";

/** What the database that feeds an archive can say about the rows that its history removes. */
export interface HotTier {
  /** Where the chunks are hot. */
  ranges: OpenRange[];
  /** In the lakehouse: a row's hash, as `unmirrored` takes it. */
  rowHash: Sql;
  /** How many more copies of these hot rows the ChronoTable has than its shadow, where it has more. */
  unmirrored(hashes: readonly string[]): Promise<Map<string, number>>;
}

/** Undefined where Postgres cannot be asked. It warns if one is configured. */
export async function askHotTier(
  project: Project,
  { definition, feeder }: Pick<ArchiveState, "definition" | "feeder">,
): Promise<HotTier | undefined> {
  const { table, kind } = definition;
  if (!project.config.lakebase || kind !== "chronotable") return undefined;
  const inPostgres = async <T>(work: (connection: Connection) => Promise<T>) =>
    (await project.lakebase()).withConnection(work).catch(throwPostgresFailure);

  try {
    return await inPostgres(async (connection) => {
      const source = (await listSources(connection)).find((each) => each.table === table && each.synced);
      const shadow = source?.shadow;
      if (!shadow) throw new Error("It does not sync the table.");
      const standing = standingOf(feeder, await readFeeder(project, connection, shadow));
      if (standing.startsWith("other")) throw new Error(`The archive is fed by an${standing}.`);
      const { inTable, inShadow } = sharedColumns(definition, source, shadow);
      const ranges = await hotRanges(connection, source);
      const side = (relation: Pg, columns: ComparedColumn[], sign: number) => {
        const time = columns.find(({ name }) => name === definition.time)?.postgresName;
        if (!time) throw new Error(`The archive lacks the table's time column, ${source.time}.`);
        const isHot = ranges.map((range) => inChunk(quoteName(time), { ...range, holdsNulls: false }));
        return pg`SELECT ${postgresRowHash(postgresRowText(columns))} AS hash, ${sign} AS sign FROM ${relation} WHERE ${joinPg(isHot, " OR ")}`;
      };
      const excess = pg`
        SELECT hash::text, sum(sign)::int AS copies
        FROM (${side(source.relation, inTable, 1)} UNION ALL ${side(shadow.relation, inShadow, -1)}) AS sides
        WHERE hash = ANY ($1::int8[]) GROUP BY sides.hash HAVING sum(sign) > 0`;

      const unmirrored: HotTier["unmirrored"] = (hashes) =>
        inPostgres(async (now) => {
          const rows = await now.query<{ hash: string; copies: number }>(excess, [hashes]);
          // The rows of a chunk that retention has dropped meanwhile would look deleted.
          const still = await hotRanges(now, source);
          if (!ranges.every((range) => still.some((each) => covers(each, range))))
            throw stopError(project, table, { reason: "OVERTAKEN", detail: "A chunk was dropped meanwhile." });
          return new Map(rows.map((row) => [row.hash, row.copies]));
        });
      return { ranges, rowHash: lakehouseRowHash(lakehouseRowText(inShadow)), unmirrored };
    });
  } catch (error) {
    project.signal?.throwIfAborted();
    const message = `Postgres cannot say which chunks are hot, so no removed row counts as deleted from one. ${messageOf(error)}`;
    project.notify({ kind: "warning", table, message });
    return undefined;
  }
}

/** The archive's columns that table and shadow have alike. A change to the table's may be waiting for this very refresh. */
function sharedColumns({ columns, time }: Definition, source: Source, shadow: Shadow) {
  const [inTable, inShadow]: [ComparedColumn[], ComparedColumn[]] = [[], []];
  for (const column of columns) {
    const names = column.name === time ? [String(source.time), column.name] : [column.name];
    const [own, held] = [source, shadow].map(
      (side) => names.flatMap((name) => side.columns.filter((each) => sameName(each.name, name)))[0],
    );
    if (!own || own.baseType !== held?.baseType) continue;
    inTable.push({ ...column, postgresName: own.name, postgresType: own.baseType });
    inShadow.push({ ...column, postgresName: held.name, postgresType: held.baseType });
  }
  return { inTable, inShadow };
}

/** Neighbouring chunks make one range. */
async function hotRanges(connection: Connection, source: Source): Promise<OpenRange[]> {
  const ranges: OpenRange[] = [];
  for (const { state, from, to } of await outlineChunks(connection, source)) {
    if (state !== "hot") continue;
    const last = ranges.at(-1);
    if (last && last.to === from) last.to = to;
    else ranges.push({ from, to });
  }
  return ranges;
}
