import { listPartitions, type Partition } from "../../lakebase/chunks.ts";
import type { Connection } from "../../lakebase/lakebase.ts";
import { lsnValue, namesakesOf } from "../../lakebase/lakets.ts";
import { quoteText } from "../../lakebase/quote.ts";
import { count } from "../../text.ts";
import { shortTime } from "../../time.ts";
import { describeRange, restartSync, roughly, secondsSince } from "../advice.ts";
import { columnsInStep, type Mirrored } from "../mirror.ts";
import { countDifferences } from "../reconcile.ts";
import { total } from "../verify/report.ts";
import type { Check } from "./check.ts";

/** LakeTS runs retention daily, and coldtier evicts at least as often. One run may be missed. */
const GRACE_SECONDS = 2 * 86_400;
const LEASE_GRACE_SECONDS = 86_400;

export const unmirroredRows: Check = async ({ mirrored, overview, state, table, name, inPostgres }) => {
  if (!mirrored || !columnsInStep(mirrored.columns, mirrored.shadow.columns)) return undefined;
  if (namesakesOf(mirrored, overview.sources).length > 0) return undefined;
  const gaps = await inPostgres((connection) => findUnmirrored(connection, mirrored));
  const [oldest] = gaps;
  if (!oldest) return undefined;

  const { retention } = mirrored;
  const exposed = gaps.find(({ partition }) => !partition.held)?.partition;
  let consequence =
    "They are not in the archive, and are lost if their chunk is ever dropped. No retention policy is set.";
  if (!exposed)
    consequence =
      "They are not in the archive. A backfill is under way or was cut short, and holds retention off them.";
  else if (retention?.enabled && exposed.to) {
    const due = new Date(Date.parse(exposed.to) + retention.seconds * 1000).toISOString();
    const when =
      secondsSince(due) >= 0
        ? `at its next run (they have been due since ${shortTime(due)})`
        : `from ${shortTime(due)}`;
    consequence = `They are not in the archive, and retention may drop the first of them for good ${when}.`;
  }
  return {
    code: "UNMIRRORED_ROWS",
    severity: "error",
    message:
      `The shadow lacks ${count(
        total(gaps, (gap) => gap.missing),
        "row",
      )} of the table, ` + `in ${count(gaps.length, "chunk")} (the oldest: ${describeRange(oldest.partition)}).`,
    consequence,
    // A backfill would double the rows that were pruned from the shadow and kept in the archive.
    fix:
      state?.entry.keeps === "true"
        ? `coldtier refresh ${name}\n${restartSync(table, "--force")}`
        : `coldtier sync backfill ${name}`,
  };
};

async function findUnmirrored(connection: Connection, source: Mirrored) {
  const partitions = await listPartitions(connection, source);
  // One scan of each side finds the chunks that differ, so only those are sorted row by row.
  const which = `CASE ${partitions.map(({ condition }, index) => `WHEN ${condition} THEN ${index}`).join(" ")} END`;
  const side = (sign: number, relation: string) =>
    `SELECT ${which} AS part, ${sign} AS side, hashtextextended(ROW(stored.*)::text, 0) AS hash FROM ${relation} AS stored`;
  const suspects = await connection.query<{ part: number; rows: number; mirrored: boolean }>(
    partitions.length === 0
      ? "SELECT WHERE false"
      : `SELECT part, count(*) FILTER (WHERE side = 1)::float8 AS rows, bool_or(side = -1) AS mirrored
         FROM (${side(1, source.relation)} UNION ALL ${side(-1, source.shadow.relation)}) AS sides
         WHERE part IS NOT NULL GROUP BY part HAVING sum(side * hash::numeric) <> 0 ORDER BY part`,
  );
  const gaps = [];
  for (const { part, rows, mirrored } of suspects) {
    const partition = partitions[part] as Partition;
    const missing = mirrored ? (await countDifferences(connection, { source, partition })).missing : rows;
    if (missing > 0) gaps.push({ partition, missing });
  }
  return gaps;
}

export const syncIsOff: Check = ({ source, state, name }) => {
  if (!source || source.synced) return undefined;
  const dropping = source.retention?.enabled;
  return {
    code: "SYNC_OFF",
    severity: dropping ? "error" : "warning",
    message: state ? "It has an archive, and sync is off." : "Sync is off.",
    consequence: `Its writes do not reach the lakehouse${dropping ? ", and retention drops chunks without waiting for them" : ""}.`,
    fix: `coldtier sync enable ${name}`,
  };
};

export const stalledRetention: Check = async ({ mirrored, chunks, entry, overview, name, inPostgres }) => {
  const policy = mirrored?.retention;
  if (!mirrored || !policy?.enabled) return undefined;
  const overdue = chunks.flatMap((chunk) =>
    chunk.state === "hot" && chunk.to && secondsSince(chunk.to) > policy.seconds + GRACE_SECONDS
      ? [{ ...chunk, to: chunk.to }]
      : [],
  );
  const [oldest] = overdue;
  if (!oldest) return undefined;

  const table = `${quoteText(mirrored.name)}, ${quoteText(mirrored.schema)}`;
  const committed = entry?.status === "STREAMING" ? entry.committedLsn : null;
  const stamp = (chunk: (typeof overdue)[number]) => chunk.lastWriteLsn;
  const finding = (cause: string, ...fix: string[]) => ({
    code: "RETENTION_STALLED",
    severity: "error" as const,
    message: `Retention has not dropped ${count(overdue.length, "chunk")}, the oldest of them due ${roughly(secondsSince(oldest.to) - policy.seconds)} ago. ${cause}`,
    consequence: "The table keeps growing.",
    fix: fix.join("\n"),
  });

  if (overdue.some((chunk) => chunk.partition.held))
    return finding("A backfill holds them.", `coldtier sync backfill ${name}`);
  if (!committed) {
    if (overview.feed === "denied") return undefined;
    return finding(
      "Its gate stays shut until the feed is streaming.",
      "# Mend the feed first, then:",
      `SELECT lakets.execute_retention(${table});`,
    );
  }
  if (overdue.some((chunk) => lsnValue(stamp(chunk) ?? "FFFFFFFF/0") > lsnValue(committed))) {
    const unstamped = overdue.some((chunk) => stamp(chunk) === null);
    const range = `range_end <= ${quoteText(String(overdue.at(-1)?.to))}`;
    return finding(
      unstamped
        ? "Its gate never opens for a chunk without a recorded last write, and only a tiering policy records them."
        : "The feed has not passed their last write.",
      `coldtier verify ${name} --to ${shortTime(String(overdue.at(-1)?.to))}`,
      "-- Only if that finds nothing wrong or pending:",
      `UPDATE lakets._chunk_metadata SET last_write_lsn = ${quoteText(committed)} WHERE chronotable_id = ${mirrored.id} AND ${range};`,
      `SELECT lakets.execute_retention(${table});`,
    );
  }
  const isNew = `SELECT FROM lakets._policy_registry WHERE chronotable_id = $1 AND policy_type = $2 AND last_run_at IS NULL AND created_at > now() - $3::interval`;
  const values = [mirrored.id, policy.type, `${GRACE_SECONDS} seconds`];
  if ((await inPostgres((connection) => connection.query(isNew, values))).length > 0) return undefined;
  return finding(
    "Its gate is open, so LakeTS' retention job is not running, or its DROP fails.",
    `SELECT lakets.execute_retention(${table});`,
  );
};

export const overdueLeases: Check = ({ leases, name }) => {
  const ended = leases.filter((lease) => lease.ended);
  const [first] = ended.toSorted((a, b) => Date.parse(a.expiresAt) - Date.parse(b.expiresAt));
  if (!first) return undefined;
  return {
    code: "LEASE_OVERDUE",
    severity: secondsSince(first.expiresAt) > LEASE_GRACE_SECONDS ? "error" : "warning",
    message: `${count(ended.length, "lease has", "leases have")} ended, the first (${describeRange(first)}) ${roughly(secondsSince(first.expiresAt))} ago.`,
    consequence: `${count(
      total(ended, (lease) => lease.rows),
      "re-heated row",
    )} stay in Postgres until they are evicted. Retention leaves them alone.`,
    fix: `coldtier evict ${name}`,
  };
};
