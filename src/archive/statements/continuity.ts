import { SYSTEM_COLUMNS } from "../../history/system-columns.ts";
import { id, join, literal, nothing, perEngine, type Sql, sql } from "../../sql/fragment.ts";
import { asText, typed } from "../../sql/functions.ts";
import { step, wrapped } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { CHANGES_STATE } from "./log.ts";
import type { Subject } from "./subject.ts";

/**
 * The one-row relation `history_now`: what has arrived past the cursor, and whether the events up to it are still the
 * ones that were counted. It reads Delta's statistics, the new events and the first event, whatever the history's size.
 */
export function historyNowSteps(subject: Subject, basis: Basis): Sql[] {
  const { history, event, positionType, definition } = subject;
  const { timestampType } = definition;
  return [
    step(
      sql`arrived`,
      sql`
        SELECT
          count(*) AS events,
          count_if(${event.removes}) AS removes,
          ${asText(sql`max(${event.position})`, positionType)} AS read_to,
          ${asText(sql`min(${event.timestamp})`, timestampType)} AS oldest_at,
          ${asText(sql`max(${event.timestamp})`, timestampType)} AS newest_at,
          min(${event.xid}) AS first_xid,
          max(${event.xid}) AS last_xid,
          min(${event.lsn}) AS first_lsn
        FROM ${history}
        WHERE ${event.position} > ${basis.value("read_to", positionType)}
      `,
    ),
    step(
      sql`counted`,
      sql`
        SELECT
          arrived.*,
          (SELECT count(*) FROM ${history}) - arrived.events - ${basis.field("events_seen")} AS surplus,
          ${isOriginGone(subject, basis)} AS origin_gone
        ${basis.from(sql`arrived`)}
      `,
      sql`-- surplus: how many more events lie up to the cursor than did when it was set.`,
    ),
    step(sql`history_now`, sql`SELECT *, origin_gone OR surplus < 0 AS overwritten FROM counted`),
  ];
}

/** Whether the history lacks the event that it began with. */
export function isOriginGone({ history, event, definition }: Subject, basis: Basis): Sql {
  if (basis.entry && !basis.entry.origin) return sql`FALSE`;
  return sql`
    ${basis.entry ? nothing : sql`${basis.field("origin")} IS NOT NULL AND `}(
      SELECT 1 FROM ${history} WHERE ${event.timestamp} = ${basis.value("origin", definition.timestampType)} LIMIT 1
    ) IS NULL
  `;
}

/** Whether the history's columns differ from the definition's. NULL for an empty history. */
export function columnsDiffer(subject: Subject): Sql {
  const { found, expected } = columnTypesOf(subject);
  return sql`(SELECT ${found} FROM ${subject.history} LIMIT 1) <> ${expected}`;
}

/** The source's columns and their types, as text: `found` in a row of the history, and `expected` by the definition. */
export function columnTypesOf({ definition }: Subject): { found: Sql; expected: Sql } {
  const system = join(Object.values(SYSTEM_COLUMNS[definition.system]).map(id));
  const fields = (field: (name: string, value: Sql) => Sql) =>
    wrapped(definition.columns.map(({ name, type }) => field(name, typed(null, type))));
  const found = perEngine({
    databricks: sql`struct(* EXCEPT (${system}))`,
    duckdb: sql`struct_pack(*COLUMNS(* EXCLUDE (${system})))`,
  });
  const expected = perEngine({
    databricks: sql`
      named_struct(
        ${fields((name, value) => sql`${literal(name)}, ${value}`)}
      )
    `,
    duckdb: sql`struct_pack(${fields((name, value) => sql`${id(name)} := ${value}`)})`,
  });
  return { found: sql`typeof(${found})`, expected: sql`typeof(${expected})` };
}

/** Of a run that has started: no later one has. Once false, this stays false. */
export function runStands({ log }: Subject, basis: Basis): Sql {
  const run = basis.value("run");
  return sql`${run} = (SELECT max(run) FROM ${log} WHERE ${CHANGES_STATE} AND run >= ${run})`;
}

/** What a MERGE fails with when its range no longer holds the events that it held at the start. */
export const HISTORY_SHIFTED = "The history changed during the refresh, which wrote nothing. Run it again.";
