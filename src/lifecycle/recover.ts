import { takeCensus } from "../archive/claims.ts";
import { timeColumnOf } from "../archive/definition.ts";
import { type Editing, editArchive } from "../archive/edit.ts";
import type { Proof } from "../archive/proof.ts";
import type { ArchiveState } from "../archive/state.ts";
import { OWN, type Subject, subjectOf } from "../archive/statements/subject.ts";
import { lsnValue } from "../lakets/catalog.ts";
import { literal, type Sql, sql } from "../sql/fragment.ts";
import { ROW_NUMBER } from "../sql/functions.ts";
import { step, withSteps, wrapped } from "../sql/query.ts";
import { count } from "../text.ts";
import { describeRange } from "../time.ts";
import { inRange } from "../values/ranges.ts";
import type { Care } from "./care.ts";

// No write reaches a cleared chunk, so each later delete of its rows from the shadow was a pruner's. Where the archive
// has applied those, the history from before the clearance still has the rows.

/** The relation `lacking`: the copies that the history had at the clearance, and the archive has not. */
function lackingSteps(subject: Subject, proof: Proof): Sql[] {
  const { history, archive, event, alias, definition } = subject;
  const columns = wrapped(subject.columns);
  const [sign, copy, copies] = [alias("sign"), alias("copy"), alias("copies")];
  const inChunk = inRange(timeColumnOf(definition), proof);
  return [
    step(
      sql`both_sides`,
      sql`
        SELECT ${columns}, ${subject.event.sign} AS ${sign}
        FROM ${history}
        WHERE ${inChunk} AND (${event.xid} = 0 OR ${event.lsn} < ${literal(lsnValue(proof.lsn))})
        UNION ALL
        SELECT ${columns}, -1 FROM ${archive} WHERE ${inChunk}
      `,
    ),
    step(
      sql`lacking`,
      sql`
        SELECT ${columns}
        FROM (
          SELECT
            *,
            sum(${sign}) OVER (PARTITION BY ${columns}) AS ${copies},
            row_number() OVER (PARTITION BY ${columns} ORDER BY ${sign}) AS ${copy}
          FROM both_sides
        ) AS counted
        WHERE ${copy} <= ${copies}
      `,
    ),
  ];
}

function recoverStatement(subject: Subject, proof: Proof, { once, run: thisRun, mark }: Editing): Sql {
  const { archive, columns, definition } = subject;
  const { run, row, generation, held } = OWN;
  const source = sql`SELECT *, ${ROW_NUMBER} AS ${row} FROM lacking CROSS JOIN ${once}`;
  return sql`
    MERGE INTO ${archive} AS archive
    USING (
      ${withSteps(lackingSteps(subject, proof), source)}
    ) AS found
    ON archive.${run} = ${thisRun} AND archive.${row} = found.${row}
    WHEN NOT MATCHED THEN INSERT (
      ${wrapped([...columns, row, run, generation, held, OWN.mark])}
    ) VALUES (
      ${wrapped([...[...columns, row].map((column) => sql`found.${column}`), thisRun, literal(definition.generation), sql`TRUE`, mark])}
    )
  `;
}

/** Puts back the rows of each chunk whose count that makes right, and returns how many. Their seal must follow. */
export async function recoverPurged(
  { project, dryRun }: Care,
  state: ArchiveState,
  proofs: readonly Proof[],
): Promise<number> {
  const { definition } = state;
  const subject = subjectOf(project.config.lakehouse, definition, { table: state.history });
  const census = await takeCensus(project, definition, proofs);
  let recovered = 0;
  for (const [index, proof] of proofs.entries()) {
    const counting = withSteps(lackingSteps(subject, proof), sql`SELECT count(*) AS n FROM lacking`);
    const rows = Number((await (await project.lakehouse()).query(counting, project))[0]?.n);
    if (rows === 0 || rows + Number(census[index]?.rows) !== proof.rows) continue;
    const purpose = `Someone pruned ${count(rows, "row")} of ${describeRange(proof)} before they were sealed. The archive takes them back from the history.`;
    project.notify({ kind: "warning", table: definition.table, message: purpose });
    if (!dryRun)
      await editArchive(project, definition, {
        purpose,
        merges: [(editing) => recoverStatement(subject, proof, editing)],
      });
    recovered += rows;
  }
  return recovered;
}
