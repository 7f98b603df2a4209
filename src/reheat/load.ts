import { OWN } from "../archive/statements/subject.ts";
import { hasCode } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { pg } from "../sql/postgres.ts";
import { all } from "../sql/query.ts";
import { copyRows } from "../values/copy-rows.ts";
import { inRange } from "../values/ranges.ts";
import { callerOn, type Filter, type PlannedChunk, type StagingTable } from "./functions.ts";
import type { Pinned } from "./pinned.ts";
import { condition, exportQuery } from "./queries.ts";
import { batchRowsFor, slicesOf } from "./slices.ts";

/** Copies a chunk into a staging table, and has Postgres check and index it. `report` gets the rows sent so far. */
export async function loadChunk(
  project: Project,
  { archive, source }: Pinned,
  chunk: PlannedChunk,
  report: (rows: number) => void,
): Promise<StagingTable> {
  const [whole, time] = [condition(chunk.filter as Filter), source.time.origin];
  const slices = await slicesOf(project, {
    ...chunk,
    from: sql`${archive} WHERE ${whole}`,
    span: { ...chunk, time },
    spread: sql`coalesce(${OWN.run} + ${OWN.row}, 0)`,
  });

  async function load(connection: Connection, asText: boolean): Promise<StagingTable> {
    const call = callerOn(project, connection);
    await call("prepare_session");
    let stage = await call("stage", source, chunk, asText);
    const queries = slices.map((slice) =>
      exportQuery(archive, source, all(whole, inRange(time, slice), slice.share), { asText }),
    );
    async function between() {
      if (asText) stage = await call("absorb", source, stage);
    }
    const target = pg`${stage.table} (${stage.columns})`;
    await copyRows(project, connection, target, { queries, batchRows: batchRowsFor(chunk), between }, report);
    return call("check_stage", source, chunk, stage);
  }

  const lakebase = await project.lakebase();
  try {
    return await lakebase.withConnection((connection) => load(connection, !source.direct));
  } catch (error) {
    // COPY knows a refused row only by its line. From a table of text, Postgres can name the row and the column.
    const isCopyRefusal = hasCode(error, "VALUE_REFUSED") && (error.cause as { code?: string }).code !== "CT000";
    // Postgres may print a value otherwise than the archive spells it. A table of text has the archive's spelling.
    const mayBeRespelled = hasCode(error, "CHECKSUM_MISMATCH") && source.carried.some(({ parsed }) => parsed);
    if (!source.direct || !(isCopyRefusal || mayBeRespelled)) throw error;
    return lakebase.withConnection((connection) => load(connection, true));
  }
}
