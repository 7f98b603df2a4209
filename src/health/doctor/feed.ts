import { command } from "../../command.ts";
import { roughly } from "../../duration.ts";
import { deployOnceFed, RESTART_THE_FEED, startTheFeed } from "../../history/feed-advice.ts";
import { feedEntryOf } from "../../lakets/catalog.ts";
import { hasRow, type Mirrored } from "../../lakets/mirror.ts";
import { findPlain } from "../../lakets/plain.ts";
import { currentRole } from "../../lakets/privileges.ts";
import { inPostgres } from "../../lakets/session.ts";
import type { Project } from "../../project.ts";
import { displayName } from "../../sql/fragment.ts";
import { pg } from "../../sql/postgres.ts";
import { haveSameNames } from "../../text.ts";
import { secondsSince } from "../../time.ts";
import { findStall, QUIET_SECONDS } from "../delivery.ts";
import type { Overview } from "../overview.ts";
import { outlivedShadow } from "./carried-on.ts";
import type { Check, Found, Patient } from "./check.ts";
import { afterSnapshot, comment, isAllMirrored, lines, newSnapshot } from "./steps.ts";

/** What is wrong with the feed for the whole database. */
export async function feedFault(project: Project, { feed, sources, tables }: Overview): Promise<Found | undefined> {
  const fed = tables.filter(({ source, histories }) => source?.synced || histories?.kind === "plain");
  if (fed.length === 0 && !sources.some((source) => source.synced)) return undefined;
  if (feed === "absent") {
    return {
      code: "FEED_NOT_STARTED",
      severity: tables.some((table) => table.histories) ? "warning" : "error",
      message: "This database has no wal2delta.tables, so no feed has been started in it.",
      consequence: "No write reaches the lakehouse, and retention's gate stays shut.",
      fix: lines(
        comment(`${startTheFeed(project.config)} Once it has written a table's history:`),
        fed.map(({ table }) => command(project, "deploy-views", table)),
      ),
    };
  }
  if (feed !== "denied") return undefined;
  const role = await inPostgres(project, currentRole);
  return {
    code: "FEED_STATUS_DENIED",
    severity: "error",
    message: `The role ${role} may not read wal2delta.tables.`,
    consequence: "The feed's state cannot be checked, and retention that runs as this role never opens its gate.",
    fix: pg`GRANT USAGE ON SCHEMA wal2delta TO ${role};\nGRANT SELECT ON wal2delta.tables TO ${role};`,
  };
}

/** What the feed reads, and says of it. A plain table is its own shadow, if this database's feed lists it. */
async function fedTable({ mirrored, entry, state, overview: { feed }, ...patient }: Patient) {
  if (mirrored || state?.definition.kind !== "plain" || typeof feed !== "object") return { mirrored, entry };
  const plain = await patient.inPostgres((connection) => findPlain(connection, state.definition));
  const listed = plain && feedEntryOf(feed, plain);
  return { mirrored: listed && plain, entry: listed };
}

export const replicaIdentity: Check = async (patient) => {
  const { mirrored } = await fedTable(patient);
  if (!mirrored || mirrored.shadow.fullIdentity) return undefined;
  return {
    code: "NO_REPLICA_IDENTITY",
    severity: "error",
    message: `${mirrored.shadow.relation} lacks REPLICA IDENTITY FULL.`,
    consequence: "The feed skips such a table, so nothing reaches the history.",
    fix: lines(pg`ALTER TABLE ${mirrored.shadow.relation} REPLICA IDENTITY FULL;`, afterSnapshot(patient)),
  };
};

export const skipped: Check = async (patient) => {
  const { mirrored, entry } = await fedTable(patient);
  // A missing replica identity has its own finding.
  if (!mirrored?.shadow.fullIdentity || entry?.status !== "SKIPPED") return undefined;
  return {
    code: "FEED_SKIPPED",
    severity: "error",
    message: `The feed has SKIPPED ${mirrored.shadow.relation}${entry.detail ? ` (${entry.detail})` : ""}.`,
    consequence: "Nothing reaches the history, and retention's gate stays shut.",
    fix: `-- Remove the cause that the feed gives. If it has gone and the entry is stale:\n${newSnapshot(patient)}`,
  };
};

const awaitsFirstRow = (consequence: string, deploy: string): Found => ({
  code: "NO_HISTORY_YET",
  severity: "warning",
  message: "The shadow is empty, and the feed creates no history until its first row.",
  consequence,
  fix: `# After the table's first row:\n${deploy}`,
});

export const noHistory: Check = async ({
  project,
  overview,
  mirrored,
  histories,
  state,
  entry,
  suggest,
  inPostgres,
}) => {
  if (!mirrored || histories || state || !overview.read.includes("lakehouse") || entry?.status === "SKIPPED")
    return undefined;
  const schema = displayName(project.config.lakehouse.historySchema);
  if (!(await inPostgres((connection) => hasRow(connection, mirrored.shadow))))
    return awaitsFirstRow("There are no views and no archive to deploy or to schedule yet.", suggest("deploy-views"));
  const elsewhere = entry?.status === "STREAMING";
  return {
    code: "NO_HISTORY",
    severity: entry?.status === "SNAPSHOTTING" ? "warning" : "error",
    message: `The shadow has rows, and ${schema} has no history of it. The feed's state is ${entry?.status ?? "unknown"}.`,
    consequence: `Nothing is archived${elsewhere ? ", yet retention's gate is open" : ""}.`,
    fix: lines(
      comment(entry ? "Check that lakehouse.history_schema is where the feed writes." : startTheFeed(project.config)),
      deployOnceFed(project, mirrored.table),
    ),
  };
};

/** The feed lists a shadow from its first row on. */
const isTooEarlyToList = async ({ entry, inPostgres }: Patient, { shadow }: Mirrored) =>
  !entry && !(await inPostgres((connection) => hasRow(connection, shadow)));

/** A feed that has been started, and lists neither this shadow nor any state in which it delivers. */
export const notCarried: Check = async (patient) => {
  const { project, overview, mirrored, entry, state } = patient;
  if (!mirrored || !state || typeof overview.feed !== "object") return undefined;
  if (["STREAMING", "SNAPSHOTTING", "SKIPPED"].includes(entry?.status ?? "")) return undefined;
  if (await isTooEarlyToList(patient, mirrored)) return undefined;
  return {
    code: "FEED_NOT_STARTED",
    severity: "error",
    message: `The feed does not carry ${mirrored.shadow.relation}${entry ? `: its state is ${entry.status}` : ""}.`,
    consequence: "No write reaches the lakehouse, and retention's gate stays shut.",
    fix: lines(comment(`${startTheFeed(project.config)} Once it is running:`), deployOnceFed(project, mirrored.table)),
  };
};

/** Once the history shows the snapshot's start, or where the shadow is a new one, other findings speak. */
export const owedSnapshot: Check = async (patient) => {
  const { mirrored, state, entry, backlog } = patient;
  if (!mirrored || !state || backlog?.changed) return undefined;
  if (!["feeder", "unrecorded"].includes((await patient.standing()).is)) return undefined;
  const isAltered = entry?.status === "STREAMING" && !haveSameNames(mirrored.shadow.columns, state.definition.columns);
  if (!isAltered && entry?.status !== "SNAPSHOTTING") return undefined;
  return {
    code: "SNAPSHOT_PENDING",
    severity: "warning",
    message: `The feed has yet to write a whole snapshot of ${mirrored.shadow.relation}, as it is now.`,
    consequence: "Until it has, new writes do not reach the archive.",
    fix: lines(comment(`A large snapshot takes a while. ${RESTART_THE_FEED}`), afterSnapshot(patient)),
  };
};

/** Whether the archive's history is that of this shadow, and not of an earlier one. */
export const ownHistory: Check = async (patient) => {
  const { project, mirrored, backlog } = patient;
  const { is, problem } = await patient.standing();
  if (!mirrored || !problem || is !== "other shadow") return undefined;
  const outlived = await outlivedShadow(patient, mirrored);
  // The new shadow's history has its own finding.
  if (outlived || backlog?.changed) return outlived;
  if ((await isTooEarlyToList(patient, mirrored)) && (await isAllMirrored(patient))) {
    const consequence = "Until then the archive stays on the earlier shadow's history, and keeps its rows.";
    return awaitsFirstRow(consequence, deployOnceFed(project, patient.table));
  }
  return {
    code: "OTHER_FEEDER",
    severity: "error",
    message: problem.message,
    consequence: "This table's writes do not reach the archive, and nothing is removed from the archive on its word.",
    fix: deployOnceFed(project, patient.table),
  };
};

export const feedKeepsUp: Check = async (patient) => {
  const { project, mirrored, entry, delivery, suggest, watchSeconds } = patient;
  if (!mirrored || (await patient.hidden()).length > 0 || (await patient.standing()).is === "estranged")
    return undefined;
  const outlived = await outlivedShadow(patient, mirrored);
  if (outlived || !entry) return outlived;
  const stall = await findStall(project, {
    source: mirrored,
    entry,
    appliedAt: patient.state?.progress.newest_at,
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
      comment(`Stalls have ended by themselves. ${RESTART_THE_FEED} Then:`),
      suggest("deploy-views"),
      suggest("verify", "--wait", "2m"),
    ].join("\n"),
  };
};
