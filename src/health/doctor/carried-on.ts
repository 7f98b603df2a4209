import { eventColumns } from "../../history/system-columns.ts";
import type { Mirrored } from "../../lakets/mirror.ts";
import { asIsoText } from "../../lakets/partitions.ts";
import { displayName, id, literal, qualified, sql } from "../../sql/fragment.ts";
import { hash } from "../../sql/functions.ts";
import { pg, quoteName } from "../../sql/postgres.ts";
import { count, sameName } from "../../text.ts";
import { compareTime } from "../../values/ranges.ts";
import type { Found, Patient } from "./check.ts";
import { newSnapshot } from "./steps.ts";

/** A history with more rows than its shadow is behind with deletes, or is the history of an earlier shadow too. */
export async function outlivedShadow(patient: Patient, source: Mirrored): Promise<Found | undefined> {
  const { state, shortcuts } = patient;
  if (!state || shortcuts?.hasOwnHistory(source, state)) return undefined;
  const { shadowRows, historyRows = 0 } = await patient.delivery();
  if (historyRows <= shadowRows) return undefined;
  if (!(await spansRestart(patient, source, historyRows - shadowRows))) return undefined;
  return {
    code: "HISTORY_CARRIED_ON",
    severity: "error",
    message:
      `The shadow was created again, and the feed carried on in the old history, ${displayName(state.history)}, ` +
      `which holds ${count(historyRows, "row")} to the shadow's ${shadowRows.toLocaleString("en-US")}.`,
    consequence:
      "Every backfilled row counts twice in the view and the archive, and a delete removes only one of the two.",
    fix: newSnapshot(patient),
  };
}

/** Whether the history has events from before this shadow was created, and from after. Any of three signs will do. */
async function spansRestart({ project, state, inPostgres }: Patient, source: Mirrored, surplus: number) {
  const time = state?.definition.columns.find(({ name }) => sameName(name, source.time ?? ""));
  if (!state || !time) return false;
  const column = quoteName(String(source.time));
  // The dependency of a table on its schema is written when the table is created, and never again.
  const [shadow] = await inPostgres((connection) =>
    connection.query<{ born: string; now: string; oldest: string | null; rows: number }>(
      pg`SELECT pg_depend.xmin::text AS born, (pg_snapshot_xmax(pg_current_snapshot())::text::int8 % 4294967296)::text AS now,
         ${asIsoText(pg`oldest.time`)} AS oldest, oldest.rows
       FROM pg_depend LEFT JOIN (
         SELECT ${column} AS time, count(*)::int AS rows FROM ${source.shadow.relation} GROUP BY 1 ORDER BY 1 LIMIT 1
       ) AS oldest ON true
       WHERE classid = 'pg_class'::regclass AND objid = $1::oid AND refclassid = 'pg_namespace'::regclass`,
      [source.shadow.oid],
    ),
  );
  if (!shadow?.oldest) return false;
  const event = eventColumns(state.definition.system);
  const isOldest = compareTime(time, sql`=`, shadow.oldest);
  const row = hash(state.definition.columns.map(({ name }) => id(name)));
  const statement = sql`
    SELECT
      max(CASE WHEN ${event.xid} = 0 THEN ${event.position} END) > min(CASE WHEN ${event.xid} <> 0 THEN ${event.position} END)
        AS late_snapshot,
      sum(CASE WHEN ${isOldest} THEN ${event.sign} ELSE 0 END) >= ${literal(2 * shadow.rows)}
        AND count(DISTINCT CASE WHEN ${isOldest} THEN ${row} END) <= ${literal(shadow.rows)} AS doubled,
      bool_or(${event.xid} BETWEEN 1 AND ${literal(Number(shadow.born) - 1)}) AS older,
      bool_or(${event.xid} BETWEEN ${literal(Number(shadow.born))} AND ${literal(Number(shadow.now))}) AS newer
    FROM ${qualified(state.history)}
  `;
  const [seen] = await (await project.lakehouse()).query(statement, project);
  const is = (flag: string) => seen?.[flag] === "true";
  return is("late_snapshot") || (is("doubled") && surplus > shadow.rows) || (is("older") && is("newer"));
}
