import { eventColumns } from "../../history/system-columns.ts";
import { asIsoText } from "../../lakebase/chunks.ts";
import { quoteName } from "../../lakebase/quote.ts";
import { displayName, id, literal, qualified, sql } from "../../sql/fragment.ts";
import { hash } from "../../sql/functions.ts";
import { count, sameName } from "../../text.ts";
import { roughly, secondsSince, startTheFeed } from "../advice.ts";
import { findStall, QUIET_SECONDS } from "../delivery.ts";
import type { Mirrored } from "../mirror.ts";
import { compareTime } from "../verify/ranges.ts";
import type { Check, Finding, Patient } from "./check.ts";

/** SQL that has the feed overwrite a history with a new snapshot, which it does when a shadow's columns change. */
export function resnapshot({ relation, shadow }: Mirrored, name: string): string {
  return [
    "BEGIN;",
    ...[relation, shadow.relation].map((table) => `ALTER TABLE ${table} ADD resnapshot boolean;`),
    "COMMIT;",
    "# Once the feed has written its new snapshot (the column can be dropped from both after this):",
    `coldtier deploy-views ${name}`,
    `coldtier verify ${name} --repair`,
  ].join("\n");
}

export const skipped: Check = ({ mirrored, entry, name }) => {
  // A missing replica identity has its own finding.
  if (!mirrored?.shadow.fullIdentity || entry?.status !== "SKIPPED") return undefined;
  return {
    code: "FEED_SKIPPED",
    severity: "error",
    message: `The feed has SKIPPED ${mirrored.shadow.relation}${entry.detail ? ` (${entry.detail})` : ""}.`,
    consequence: "Nothing reaches the history, and retention's gate stays shut.",
    fix: `-- Remove the cause that the feed gives. If it has gone and the entry is stale:\n${resnapshot(mirrored, name)}`,
  };
};

export const noHistory: Check = async ({ project, overview, mirrored, histories, state, entry, name, inPostgres }) => {
  if (!mirrored || histories || state || !overview.read.includes("lakehouse") || entry?.status === "SKIPPED")
    return undefined;
  const schema = displayName(project.config.lakehouse.historySchema);
  const isEmpty =
    (await inPostgres((connection) => connection.query(`SELECT FROM ${mirrored.shadow.relation} LIMIT 1`))).length ===
    0;
  const deploy = `coldtier deploy-views ${name}`;
  if (isEmpty) {
    return {
      code: "NO_HISTORY_YET",
      severity: "warning",
      message: "The shadow is empty, and the feed creates no history until its first row.",
      consequence: "There are no views and no archive to deploy or to schedule yet.",
      fix: `# After the table's first row:\n${deploy}`,
    };
  }
  const elsewhere = entry?.status === "STREAMING";
  return {
    code: "NO_HISTORY",
    severity: entry?.status === "SNAPSHOTTING" ? "warning" : "error",
    message: `The shadow has rows, and ${schema} has no history of it. The feed's state is ${entry?.status ?? "unknown"}.`,
    consequence: `Nothing is archived${elsewhere ? ", yet retention's gate is open" : ""}.`,
    fix: `# ${entry ? "Check that lakehouse.history_schema is where the feed writes, and let its snapshot finish." : startTheFeed(project.config)}\n${deploy}`,
  };
};

/** A history with more rows than its shadow is behind with deletes, or is the history of an earlier shadow too. */
export const feedKeepsUp: Check = async (patient) => {
  const { project, mirrored, entry, delivery, name, watchSeconds } = patient;
  if (!mirrored) return undefined;
  const outlived = await outlivedShadow(patient, mirrored);
  if (outlived || !entry) return outlived;
  const stall = await findStall(project, {
    source: mirrored,
    entry,
    delivery,
    quietSeconds: QUIET_SECONDS,
    watchSeconds,
  });
  if (!stall) return undefined;
  const quiet = stall.since ? ` for ${roughly(secondsSince(stall.since))}` : "";
  return {
    code: "FEED_STUCK",
    severity: "error",
    message: `The feed says STREAMING, and has been stuck at ${entry.committedLsn}${quiet} with writes to deliver.`,
    consequence:
      "The archive falls behind, retention stalls, and WAL piles up in Postgres. The shadow loses nothing meanwhile.",
    fix: [
      "# Stalls have ended by themselves. If this one lasts, stop the feed and start it again, keeping its tables. Then:",
      `coldtier deploy-views ${name}`,
      `coldtier verify ${name} --wait 2m`,
    ].join("\n"),
  };
};

async function outlivedShadow(patient: Patient, source: Mirrored): Promise<Finding | undefined> {
  const { state, name } = patient;
  const { shadowRows, historyRows = 0 } = await patient.delivery();
  if (!state || historyRows <= shadowRows) return undefined;
  if (!(await spansRestart(patient, source, historyRows - shadowRows))) return undefined;
  return {
    code: "HISTORY_CARRIED_ON",
    severity: "error",
    message:
      `The shadow was created again, and the feed carried on in the old history, ${displayName(state.history)}, ` +
      `which holds ${count(historyRows, "row")} to the shadow's ${shadowRows.toLocaleString("en-US")}.`,
    consequence:
      "Every backfilled row counts twice in the view and the archive, and a delete removes only one of the two.",
    fix: resnapshot(source, name),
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
      `SELECT pg_depend.xmin::text AS born, (pg_snapshot_xmax(pg_current_snapshot())::text::int8 % 4294967296)::text AS now,
         ${asIsoText("oldest.time")} AS oldest, oldest.rows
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
  const sign = sql`CASE WHEN ${event.adds} THEN 1 ELSE -1 END`;
  const statement = sql`
    SELECT
      max(CASE WHEN ${event.xid} = 0 THEN ${event.position} END) > min(CASE WHEN ${event.xid} <> 0 THEN ${event.position} END)
        AS late_snapshot,
      sum(CASE WHEN ${isOldest} THEN ${sign} ELSE 0 END) >= ${literal(2 * shadow.rows)}
        AND count(DISTINCT CASE WHEN ${isOldest} THEN ${row} END) <= ${literal(shadow.rows)} AS doubled,
      bool_or(${event.xid} BETWEEN 1 AND ${literal(Number(shadow.born) - 1)}) AS older,
      bool_or(${event.xid} BETWEEN ${literal(Number(shadow.born))} AND ${literal(Number(shadow.now))}) AS newer
    FROM ${qualified(state.history)}
  `;
  const [seen] = await (await project.lakehouse()).query(statement, project);
  const is = (flag: string) => seen?.[flag] === "true";
  return is("late_snapshot") || (is("doubled") && surplus > shadow.rows) || (is("older") && is("newer"));
}
