import { erasingDeletes } from "../../archive/erasure.ts";
import { findDrainSource } from "../../archive/lineage.ts";
import type { ArchiveState, Erasure } from "../../archive/state.ts";
import { isNoted, notedTransactions } from "../../archive/statements/kinds.ts";
import { type Subject, subjectOf } from "../../archive/statements/subject.ts";
import { SYSTEM_COLUMNS } from "../../history/system-columns.ts";
import type { Project } from "../../project.ts";
import { id, join, perEngine, type Sql, sql } from "../../sql/fragment.ts";
import { cast, hash, ordinal } from "../../sql/functions.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import { keptItems } from "./facts.ts";
import { asCursor, type OldLog, queryRows } from "./old-log.ts";

// An old erasure listed the events of its rows. Today's counts the deletes that the history is owed.

/** The print by which those lists know an event. */
function fingerprint({ definition, columns }: Subject): Sql {
  const values = [...Object.values(SYSTEM_COLUMNS[definition.system]).map(id), ...columns].map(
    (column) => sql`e.${column}`,
  );
  return perEngine({
    databricks: hash(values.map((value) => sql`${value}, isnull(${value})`)),
    duckdb: cast(sql`md5_number_lower(${cast(sql`row(${join(values)})`, "STRING")}) >> 1`, "BIGINT"),
  });
}

/** The state's erasure, with its cursor and what it is owed. The ledger must have its transactions. */
export async function measureErasure(project: Project, state: ArchiveState, old: OldLog): Promise<Erasure | undefined> {
  const { erasure } = state;
  const source = erasure?.cursor && (await findDrainSource(project, state));
  if (!source) return erasure;
  const subject = subjectOf(project.config.lakehouse, state.definition, source);
  const { history, event, definition } = subject;
  const part = (index: Sql) => cast(sql`split_part(item, ':', ${index})`, "BIGINT");
  const steps = [
    step(
      sql`voided`,
      sql`SELECT DISTINCT ${part(sql`2`)} AS _coldtier_place, ${part(sql`3`)} AS _coldtier_print FROM ${keptItems(old)} WHERE kind = 'void'`,
    ),
    step(
      sql`alive`,
      sql`
        SELECT sum(${subject.event.sign}) AS net, max(CASE WHEN _coldtier_print IS NOT NULL THEN ${ordinal(event.position, subject.positionType)} END) AS last_at
        FROM ${history} AS e
        LEFT JOIN voided ON _coldtier_place = coalesce(e.${event.place}, 0) AND _coldtier_print = ${fingerprint(subject)}
        LEFT JOIN ${notedTransactions(subject)} ON _coldtier_act = 'erasing' AND ${isNoted(event.xid, event.lsn)}
        WHERE _coldtier_print IS NOT NULL OR _coldtier_act IS NOT NULL AND ${event.removes}
        GROUP BY ${wrapped(subject.columns.map((column) => sql`e.${column}`))}
      `,
    ),
  ];
  const listedAt = sql`(SELECT max(${asCursor(definition, sql`read_to`)}) FROM ${keptItems(old)} WHERE kind IN ('void', 'erasing'))`;
  const select = sql`
    SELECT ${cast(sql`greatest(last_at, ${listedAt})`, "STRING")} AS erased_to, owed + (SELECT count(*) FROM ${erasingDeletes(subject)}) AS owed
    FROM (SELECT max(last_at) AS last_at, coalesce(sum(greatest(net, 0)), 0) AS owed FROM alive) AS totals
  `;
  const [row] = await queryRows(project, withSteps(steps, select));
  return { ...erasure, cursor: row?.erased_to ?? erasure.cursor, deletesOwed: Number(row?.owed) };
}
