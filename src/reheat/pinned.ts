import type { Definition } from "../archive/definition.ts";
import { BOOKKEEPING, outputsOf, timeColumnOf } from "../archive/definition.ts";
import { readState } from "../archive/state.ts";
import { convertedRows, readingsOf } from "../archive/statements/filled.ts";
import { requireConverted } from "../archive/unconverted.ts";
import { ColdtierError } from "../errors.ts";
import { withCasts } from "../migrate/casts.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import { relationOf } from "../sql/query.ts";
import type { Range } from "../time.ts";
import { POSTGRES_FIELDS } from "../values/checksum.ts";
import { inRange } from "../values/ranges.ts";
import type { Call, Filter, Pairing, PlannedChunk } from "./functions.ts";
import { NUL_MARKER, surveyQuery } from "./queries.ts";

/** One version of an archive, paired with its ChronoTable. */
export interface Pinned {
  archive: Sql;
  source: Pairing;
  definition: Definition;
}

/** What `coldtier.describe` needs to know of any archive. */
export const ARCHIVE_FORM = {
  fields: POSTGRES_FIELDS,
  generationColumn: BOOKKEEPING.generation,
  nul: NUL_MARKER,
};

export const CHUNKS_PER_SURVEY = 50;

export async function pinArchive(project: Project, call: Call, name: string, { casts = false } = {}): Promise<Pinned> {
  const lakehouse = await project.lakehouse();
  const { definition, feeder } = await readState(project, name);
  const table = outputsOf(project.config.lakehouse, definition.table).archive;
  const version = (await lakehouse.versions(table, 1))[0]?.version;
  const columnNames = (await lakehouse.columns(table)).map((column) => column.name);
  const readings = readingsOf(definition).map(({ name, earlier }) => ({ name, earlier }));
  const source = await call("describe", { definition, version, columnNames, feeder, readings, ...ARCHIVE_FORM });
  const reading = casts ? withCasts(definition, lakehouse.dialect) : definition;
  return { archive: convertedRows(reading, relationOf({ table, version })), source, definition };
}

/** Refuses a range whose rows would get NULL, or a value in another unit, in a retyped column. */
export async function requireLoadable(project: Project, { source, definition }: Pinned, range: Range): Promise<void> {
  if (source.refusal) throw new ColdtierError({ ...source.refusal, table: source.table });
  await requireConverted(project, definition, { wanted: inRange(timeColumnOf(definition), range) });
}

/** Adds the archive's count, checksum and answers to the probes to each chunk that has a filter, and lacks them. */
export async function survey(
  project: Project,
  { archive, source }: Pinned,
  chunks: readonly PlannedChunk[],
): Promise<PlannedChunk[]> {
  const lakehouse = await project.lakehouse();
  const surveyed = chunks.map((chunk) => ({ ...chunk }));
  const wanted = surveyed.filter((chunk) => chunk.filter && !chunk.checksum);
  for (let start = 0; start < wanted.length; start += CHUNKS_PER_SURVEY) {
    const batch = wanted.slice(start, start + CHUNKS_PER_SURVEY);
    const filters = batch.map((chunk) => chunk.filter as Filter);
    const rows = await lakehouse.query(surveyQuery(archive, source, filters), project);
    for (const [index, chunk] of batch.entries()) {
      const found = rows.find((row) => Number(row.chunk) === index) ?? {};
      const { n = 0, checksum = "0", text_bytes = 0 } = found;
      const probed = source.probes.map((_, place) => Number(found[`probe_${place}`] ?? 0));
      Object.assign(chunk, { rows: Number(n), checksum, textBytes: Number(text_bytes), probed });
    }
  }
  return surveyed;
}
