import { editArchive } from "../archive/edit.ts";
import { OWN, subjectOf } from "../archive/statements/subject.ts";
import type { Project } from "../project.ts";
import { join, literal, type Sql, sql } from "../sql/fragment.ts";
import { describeRange } from "../time.ts";
import type { Compared } from "./compare.ts";
import type { Segment } from "./segments.ts";

const HASHES_PER_STATEMENT = 10_000;

/** For each pair of a row's hash and a number, removes inherited copies until no more than that are left. */
export async function removeStale(
  project: Project,
  compared: Compared,
  segment: Segment,
  lists: readonly BigInt64Array[],
) {
  const size = 2 * HASHES_PER_STATEMENT;
  const batches = lists.flatMap((pairs) =>
    Array.from({ length: Math.ceil(pairs.length / size) }, (_, index) =>
      pairs.subarray(index * size, (index + 1) * size),
    ),
  );
  await editArchive(project, compared.state.definition, {
    purpose: `A repair removes inherited rows that the table no longer has: ${describeRange(segment)}.`,
    range: segment,
    merges: batches.map(
      (pairs) =>
        ({ once }) =>
          staleMerge(project, compared, segment, pairs, once),
    ),
  });
}

function staleMerge(
  project: Project,
  { state, lakehouse }: Compared,
  segment: Segment,
  pairs: BigInt64Array,
  once: Sql,
) {
  const { archive } = subjectOf(project.config.lakehouse, state.definition);
  const { hash, within, isInherited } = lakehouse.expressions;
  const { run, row } = OWN;
  const pair = (index: number) => sql`(${join([...pairs.subarray(2 * index, 2 * index + 2)].map(literal))})`;
  const wanted = Array.from({ length: pairs.length / 2 }, (_, index) => pair(index));
  return sql`
    MERGE INTO ${archive} AS target
    USING (
      SELECT ${run}, ${row} FROM (
        SELECT ${run}, ${row}, is_inherited, keep, row_number() OVER (PARTITION BY row_hash ORDER BY is_inherited, ${run}, ${row}) AS nth
        FROM (
          SELECT ${run}, ${row}, ${isInherited} AS is_inherited, ${hash} AS row_hash FROM ${archive}
          WHERE ${within(segment)} AND (${OWN.held} IS NOT TRUE OR ${isInherited})
        ) AS archived
        JOIN (VALUES ${join(wanted)}) AS wanted (wanted_hash, keep) ON wanted_hash = row_hash
      ) AS numbered CROSS JOIN ${once}
      WHERE nth > keep AND is_inherited
    ) AS stale
    ON target.${run} = stale.${run} AND target.${row} = stale.${row} AND ${within(segment)}
    WHEN MATCHED THEN DELETE
  `;
}
