import type { Source } from "../../lakets/catalog.ts";
import { asIsoText } from "../../lakets/partitions.ts";
import { IS_DIRTY } from "../../lakets/rollups.ts";
import { pg } from "../../sql/postgres.ts";
import { shortTime } from "../../time.ts";
import { verify } from "../../verify/verify.ts";
import type { Patient } from "./check.ts";
import { awaitsDeployment, isAllMirrored, lines } from "./steps.ts";

// What has to hold before retention drops a chunk.

/** LakeTS runs retention daily, and coldtier evicts at least as often. One run may be missed. */
export const GRACE_SECONDS = 2 * 86_400;

type Bounds = { from: string | null; to: string | null };

/** The age at which a chunk is about to go. */
export function leavingAge({ retention }: Source): number | undefined {
  return retention?.enabled ? Math.max(retention.seconds - GRACE_SECONDS, retention.seconds / 2) : undefined;
}

/** A RollUp's buckets that await a refresh, in chunks that are gone or about to go. */
export interface DirtyRollup {
  id: number;
  name: string;
  from: string;
  to: string;
  buckets: number;
  /** Those of them that have lost rows already, and their entries in LakeTS' log. */
  lost: number[];
}

const DIRTY = pg`
  SELECT rollup.id::int, name, ${asIsoText(pg`min(bucket_start)`)} AS from,
    ${asIsoText(pg`max(bucket_start + bucket_interval)`)} AS to, count(*)::int AS buckets,
    coalesce(json_agg(entry.id ORDER BY entry.id) FILTER (WHERE is_lost), '[]') AS lost
  FROM lakets._rollup_registry AS rollup JOIN lakets._rollup_invalidation_log AS entry ON rollup_id = rollup.id, LATERAL (
    SELECT bool_or(status = 'dropped') FROM lakets._chunk_metadata
    WHERE chronotable_id = $1 AND range_start < bucket_start + bucket_interval AND range_end > bucket_start
      AND (status = 'dropped' OR range_end <= now() - make_interval(secs => $2))
  ) AS chunks (is_lost)
  WHERE source_chronotable_id = $1 AND is_lost IS NOT NULL AND ${IS_DIRTY}
  GROUP BY rollup.id ORDER BY name`;

export async function dirtyRollups({ source, inPostgres }: Patient): Promise<DirtyRollup[]> {
  if (source?.kind !== "chronotable") return [];
  return inPostgres((connection) => connection.query<DirtyRollup>(DIRTY, [source.id, leavingAge(source) ?? null]));
}

/**
 * SQL that lets retention drop rows is given only once the archive is proved to have them, since all of a fix gets
 * pasted. `release` gets the feed's position, and the chunks that were compared.
 */
export async function onceArchived(
  patient: Patient,
  { from, to }: Bounds,
  release: (committed: string, empty: string[]) => string,
) {
  const { project, table, entry, suggest } = patient;
  const range = { from: from ?? undefined, to: to ?? undefined };
  const committed = entry?.status === "STREAMING" ? entry.committedLsn : null;
  const isFeeder = !(await awaitsDeployment(patient)) && (await patient.standing()).is !== "estranged";
  const isRolledUp = async () => (await dirtyRollups(patient)).every(({ buckets, lost }) => buckets === lost.length);
  if (!committed || !isFeeder || !(await isAllMirrored(patient)) || !(await isRolledUp()))
    return lines(
      "# Mend the table's other findings first. This then gives the SQL that lets retention go on:",
      suggest("doctor"),
    );

  const [compared] = (await verify({ ...project, notify() {} }, { tables: [table], ...range })).tables;
  if (compared && !compared.problem && compared.chunks.every(({ wrong, pending }) => wrong + pending === 0)) {
    const empty = compared.chunks.flatMap((chunk) => (chunk.archiveRows === 0 && chunk.from) || []);
    return lines("-- The archive has been compared with these rows, and holds them all.", release(committed, empty));
  }
  const bounds = Object.entries(range).flatMap(([end, time]) => (time ? [`--${end}`, shortTime(time)] : []));
  return lines(
    "# The archive does not hold all these rows yet. Once the feed has delivered them:",
    suggest("refresh"),
    suggest("verify", ...bounds),
    "# When nothing is wrong or pending, this gives the SQL that lets retention go on:",
    suggest("doctor"),
  );
}
