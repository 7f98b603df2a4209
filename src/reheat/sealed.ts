import { isOfColumns, takeCensus } from "../archive/claims.ts";
import { sealsAround } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import type { Project } from "../project.ts";
import { literal, sql } from "../sql/fragment.ts";
import { fullTime } from "../time.ts";
import { lakehouseRowText } from "../values/checksum.ts";
import { inRange } from "../values/ranges.ts";
import type { PlannedChunk } from "./functions.ts";
import type { Pinned } from "./pinned.ts";

/** The size of a row is estimated from so many. */
const SAMPLE_ROWS = 10_000;

/**
 * Gives each whole sealed chunk that has no lease its seal's count and checksum, which spares reading its rows twice.
 * They are held against the rows that arrive. Postgres cannot tell how the archive spells jsonb, so that needs a survey.
 */
export async function withSealedTotals(
  project: Project,
  state: ArchiveState,
  { archive, source, definition }: Pinned,
  chunks: readonly PlannedChunk[],
): Promise<PlannedChunk[]> {
  const rangeOf = ({ from, to }: PlannedChunk) => ({ from: fullTime(from), to: fullTime(to) });
  const isWhole = (chunk: PlannedChunk) => chunk.filter && chunk.partial === false && !chunk.lease;
  const isPlain = source.probes.length === 0 && !source.carried.some(({ jsonb }) => jsonb);
  const near = await sealsAround(project, state, isPlain ? chunks.filter(isWhole).map(rangeOf) : []);
  const seals = near.filter((seal) => seal.rows > 0 && isOfColumns(definition, seal, source.carried));
  const census = await takeCensus(project, definition, seals);
  const standing = seals.filter(
    ({ rows, run }, index) => census[index]?.rows === rows && census[index].newestRun <= run,
  );
  if (!standing[0]) return [...chunks];

  const [sample] = await (await project.lakehouse()).query(
    sql`
      SELECT avg(length(${lakehouseRowText(source.carried)})) AS width
      FROM (SELECT * FROM ${archive} WHERE ${inRange(source.time.origin, standing[0])} LIMIT ${literal(SAMPLE_ROWS)}) AS sampled
    `,
    project,
  );
  const byStart = new Map(standing.map((seal) => [seal.from, seal]));
  return chunks.map((chunk) => {
    const seal = isWhole(chunk) ? byStart.get(rangeOf(chunk).from) : undefined;
    if (!seal || seal.to !== rangeOf(chunk).to) return chunk;
    const { rows, checksum } = seal;
    return { ...chunk, rows, checksum, textBytes: Math.round(rows * Number(sample?.width)), probed: [] };
  });
}
