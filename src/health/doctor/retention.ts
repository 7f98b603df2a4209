import { wantsGate } from "../../config/config.ts";
import { roughly } from "../../duration.ts";
import { lsnValue, type Source } from "../../lakets/catalog.ts";
import { listPartitions } from "../../lakets/chunks.ts";
import { clearanceOf, isCleared } from "../../lakets/gate.ts";
import type { Partition } from "../../lakets/partitions.ts";
import { handBack, isManaged } from "../../lakets/retention.ts";
import { type Pg, pg, quoteName, quoteText } from "../../sql/postgres.ts";
import { count } from "../../text.ts";
import { describeRange, secondsSince } from "../../time.ts";
import { total } from "../../total.ts";
import { isBounded } from "../../values/spans.ts";
import type { Check } from "./check.ts";
import { GRACE_SECONDS, onceArchived } from "./dropping.ts";
import { comment, inTransaction, lines } from "./steps.ts";

const LEASE_GRACE_SECONDS = 86_400;
/** Retention locks every chunk that it drops until it ends, and Postgres has room for only so many locks. */
const MOST_CHUNKS = 200;

const executeRetention = ({ name, schema }: Source) =>
  pg`SELECT lakets.execute_retention(${quoteText(name)}, ${quoteText(schema)});`;

export const stalledRetention: Check = async (patient) => {
  const { mirrored, chunks, gate, entry, overview, suggest, inPostgres } = patient;
  const policy = mirrored?.retention;
  // A gate that is missing has a finding of its own, and stamps the chunks once it is there.
  if (!mirrored || !policy?.enabled || (!gate && wantsGate(patient.project.config, mirrored))) return undefined;
  const isOverdue = (to: string | null) => to !== null && secondsSince(to) > policy.seconds + GRACE_SECONDS;
  // What the gate holds has a finding of its own.
  const isLetThrough = (partition: Partition) =>
    !gate || (isCleared(gate, partition) && secondsSince(clearanceOf(gate, partition)?.since ?? "") > GRACE_SECONDS);
  const overdue = [
    ...new Map(
      chunks.flatMap((chunk) =>
        chunk.state !== "dropped" &&
        isManaged(chunk.partition) &&
        isOverdue(chunk.partition.to) &&
        isLetThrough(chunk.partition)
          ? [[chunk.partition.oid, { ...chunk.partition, stamp: chunk.lastWriteLsn }] as const]
          : [],
      ),
    ).values(),
  ];
  const [oldest] = overdue;
  if (!oldest) return undefined;

  const finding = (cause: string, fix: string) =>
    ({
      code: "RETENTION_STALLED",
      severity: "error",
      message: `Retention has not dropped ${count(overdue.length, "chunk")}, the oldest of them due ${roughly(secondsSince(String(oldest.to)) - policy.seconds)} ago. ${cause}`,
      consequence: "The table keeps growing.",
      fix,
    }) as const;
  const batch = overdue.slice(0, MOST_CHUNKS);
  const range = { from: oldest.from, to: batch.at(-1)?.to ?? null };
  const run = () => onceArchived(patient, range, () => executeRetention(mirrored));

  if (overdue.some(({ held }) => held)) return finding("A backfill holds them.", suggest("sync backfill"));
  const committed = entry?.status === "STREAMING" ? entry.committedLsn : null;
  if (!committed)
    return overview.feed === "denied"
      ? undefined
      : finding("Its gate stays shut until the feed is streaming.", await run());

  const shut = batch.filter(({ stamp }) => !stamp || lsnValue(stamp) > lsnValue(committed));
  if (shut.length > 0) {
    const cause = shut.some(({ stamp }) => !stamp)
      ? "Its gate never opens for a chunk without a recorded last write, and only a tiering policy records them."
      : "The feed has not passed their last write.";
    const fix = await onceArchived(patient, range, (position, empty) =>
      lines(restamp(shut, position, new Set(empty)), executeRetention(mirrored)),
    );
    return finding(cause, fix);
  }
  const isNew = pg`SELECT FROM lakets._policy_registry WHERE chronotable_id = $1 AND policy_type = $2 AND last_run_at IS NULL AND created_at > now() - $3::interval`;
  const values = [mirrored.id, policy.type, `${GRACE_SECONDS} seconds`];
  if ((await inPostgres((connection) => connection.query(isNew, values))).length > 0) return undefined;
  return finding("Its gate is open, so LakeTS' retention job is not running, or its DROP fails.", await run());
};

/** A chunk that has been written to since keeps its stamp. An empty one gets 0/0, so as not to look written to. */
function restamp(chunks: readonly (Partition & { stamp: string | null })[], position: string, empty: Set<string>) {
  const groups = new Map<Pg, number[]>();
  for (const { record, from, stamp } of chunks) {
    const was = stamp ? pg`= ${quoteText(stamp)}` : pg`IS NULL`;
    const becomes = quoteText(empty.has(String(from)) ? "0/0" : position);
    const statement = pg`UPDATE lakets._chunk_metadata SET last_write_lsn = ${becomes} WHERE last_write_lsn ${was}`;
    groups.set(statement, [...(groups.get(statement) ?? []), Number(record?.id)]);
  }
  return [...groups].map(([statement, ids]) => pg`${statement} AND id IN (${ids});`);
}

export const neverDropped: Check = async (patient) => {
  const { mirrored, chunks, gate, suggest, inPostgres } = patient;
  if (!mirrored) return undefined;
  const policy = mirrored.retention?.enabled ? mirrored.retention : undefined;
  const late = new Set(chunks.flatMap((chunk) => (chunk.state === "late" ? chunk.partition.oid : [])));
  // A partition in another schema has its own finding.
  const unmanaged = (await inPostgres((connection) => listPartitions(connection, mirrored))).filter(
    (each) => mirrored.kind === "chronotable" && each.mirrored && !isManaged(each) && (policy || late.has(each.oid)),
  );
  const finding = ([first, ...others]: Partition[], cause: string, fix: string) =>
    first && {
      code: "NEVER_DROPPED" as const,
      severity: "warning" as const,
      message: `Retention will never drop ${first.relation}${others.length > 0 ? ` and ${count(others.length, "other partition")}` : ""}: ${cause}.`,
      consequence: "Its rows stay in Postgres, where they keep their range from being re-heated.",
      fix,
    };

  const bounded = unmanaged.filter(({ to }) => to !== null);
  const [first] = bounded;
  if (first) {
    const batch = bounded.slice(0, MOST_CHUNKS);
    const fix =
      gate && late.has(first.oid) && isBounded(first)
        ? suggest("maintain")
        : await onceArchived(patient, { from: first.from, to: batch.at(-1)?.to ?? null }, (position) =>
            lines(
              inTransaction(batch.flatMap((each) => handBack(mirrored, each, late.has(each.oid), position))),
              policy ? executeRetention(mirrored) : [],
            ),
          );
    const cause = late.has(first.oid)
      ? "it holds late rows of a chunk that LakeTS counts as dropped"
      : "LakeTS has no record of it";
    return finding(bounded, `${cause} (${describeRange(first)})`, fix);
  }

  if (!policy || (await patient.hidden()).length > 0) return undefined;
  const aged: Partition[] = [];
  for (const partition of unmanaged) {
    const anyOld = pg`SELECT FROM ${partition.relation} WHERE ${quoteName(String(mirrored.time))} < now() - $1::interval LIMIT 1`;
    if ((await inPostgres((each) => each.query(anyOld, [`${policy.seconds} seconds`]))).length > 0)
      aged.push(partition);
  }
  return finding(
    aged,
    "it has no end, and holds rows that are past their retention",
    comment(
      "Do not delete these rows: the archive would follow. They can stay, or be moved into chunks of their own\n" +
        "in one transaction, with the table's triggers disabled.",
      "--",
    ),
  );
};

export const overdueLeases: Check = ({ leases, suggest }) => {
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
    fix: suggest("evict"),
  };
};
