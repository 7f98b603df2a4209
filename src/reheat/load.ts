import { hasCode } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import { copyRows } from "../values/copy-rows.ts";
import { callerOn, type PlannedChunk, type StagingTable } from "./functions.ts";
import type { Pinned } from "./pinned.ts";
import { exportQuery } from "./queries.ts";
import { slicesOf } from "./slices.ts";

const BYTES_PER_BATCH = 2_000_000;

/** Copies a chunk into a staging table, and has Postgres check and index it. `report` gets the rows sent so far. */
export async function loadChunk(
  project: Project,
  { archive, source }: Pinned,
  chunk: PlannedChunk,
  report: (rows: number) => void,
): Promise<StagingTable> {
  const slices = await slicesOf(project, { archive, source }, chunk);

  async function load(connection: Connection, asText: boolean): Promise<StagingTable> {
    const call = callerOn(project, connection);
    await call("prepare_session");
    let stage = await call("stage", source, chunk, asText);
    const queries = slices.map((slice) => exportQuery(archive, source, slice, { asText }));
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

export const batchRowsFor = ({ rows, textBytes }: Pick<PlannedChunk, "rows" | "textBytes">) =>
  Math.ceil((BYTES_PER_BATCH * (rows || 1)) / (textBytes || 1));
