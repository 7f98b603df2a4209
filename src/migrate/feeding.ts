import { describeAddress, type Feeder, readFeeder, standingOf } from "../archive/feeder.ts";
import { isFedElsewhere, readPairings } from "../archive/pairing.ts";
import { hasCode, messageOf } from "../errors.ts";
import type { Histories } from "../history/discover.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import { findSource, readFeedStatus } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { displayName, type TableName } from "../sql/fragment.ts";
import { pg } from "../sql/postgres.ts";
import { hasNames, numberAfresh, numberBetween } from "./numbering.ts";

const SHADOW = pg`
  SELECT oid::text, pg_relation_size(oid) > 0 AS filled FROM pg_class
  WHERE relnamespace = to_regnamespace('lakets_cdf') AND relkind = 'r' AND lower(relname) = '_shadow_' || $1`;

/** The table's shadow in the configured Postgres. */
export interface Found {
  feeder: Feeder;
  /** The feed is still writing a snapshot of it. */
  snapshotting: boolean;
  /** It has rows, or has had some since it was last rewritten. */
  filled: boolean;
}

/**
 * Undefined where Postgres cannot be asked, has no such shadow, has a new one that the feed has yet to take up, or knows
 * `history` to be fed from elsewhere.
 */
export async function findFeeder(
  project: Project,
  { table, kind }: Histories,
  recorded: Feeder | undefined,
  history: TableName | undefined,
): Promise<Found | undefined> {
  if (!project.config.lakebase || kind === "plain") return undefined;
  try {
    return await (await project.lakebase()).withConnection(async (connection) => {
      const [shadow, namesake] = await connection.query<{ oid: string; filled: boolean }>(SHADOW, [table]);
      if (!shadow || namesake) return undefined;
      const records = history && !recorded ? await readPairings(project, connection, table) : [];
      if (history && isFedElsewhere(records, displayName(history))) return undefined;
      const feed = await readFeedStatus(connection);
      const entry = typeof feed === "string" ? undefined : feed.get(shadow.oid);
      const feeder = await readFeeder(project, connection, shadow);
      // A database without a feed may be told from a recorded feeder, and never becomes the first.
      const isUnfed = feed === "absent" ? !recorded : feed !== "denied" && !entry;
      const standing = standingOf(recorded, feeder);
      if (isUnfed && standing === "other shadow" && !shadow.filled) {
        const message = `The new shadow is empty, and the feed begins its history at its first row. After that, run \`${deployOnceFed(project, table)}\`.`;
        project.notify({ kind: "warning", table, message });
      }
      if (isUnfed && standing !== "feeder") return undefined;
      return { feeder, snapshotting: entry?.status === "SNAPSHOTTING", filled: shadow.filled };
    });
  } catch (error) {
    project.signal?.throwIfAborted();
    const message = `Cannot ask Postgres which shadow feeds the history, and which columns were renamed. ${messageOf(error)}`;
    project.notify({ kind: "warning", table, message });
    return undefined;
  }
}

/** What LakeTS says of the ChronoTable. Undefined if this role may not ask, or Postgres has not answered before either. */
export async function askLakets(project: Project, { table, kind }: Histories, found: Found | undefined) {
  if (!project.config.lakebase || kind !== "chronotable") return undefined;
  const source = await inPostgres(project, (connection) => findSource(connection, table)).catch((error) =>
    !found || hasCode(error, "LAKETS_DENIED", "LAKEBASE_DENIED") ? undefined : Promise.reject(error),
  );
  return source && { source, time: source.time, policySeconds: source.retention?.seconds || undefined };
}

/** The feeder of a history with these columns, which goes on. Another database or shadow does not take its place. */
export function continuedFeeder(recorded: Feeder | undefined, found: Feeder | undefined, names: readonly string[]) {
  if (!found || (recorded && hasNames(recorded.columns, names))) return recorded;
  if (recorded && standingOf(recorded, found) !== "feeder") return recorded;
  return { ...found, columns: numberAfresh(names, found.columns) };
}

/** The feeder of a new snapshot with these columns, in the history that `recorded` feeds. */
export function resnapshotFeeder(recorded: Feeder | undefined, found: Feeder | undefined, names: readonly string[]) {
  if (!found) return recorded && { ...recorded, columns: [] };
  const standing = standingOf(recorded, found);
  if (recorded && standing === "feeder") {
    return { ...found, columns: numberBetween(names, recorded.columns, found.columns) };
  }
  // A shadow that was re-created may have carried on in the old history.
  if (!recorded || (standing === "other shadow" && hasNames(found.columns, names))) {
    return continuedFeeder(undefined, found, names);
  }
  return { ...recorded, columns: [] };
}

/** What to say when Postgres is not the recorded feeder. `next` is the one that will be recorded. */
export function feederWarning(recorded: Feeder | undefined, found: Feeder | undefined, next: Feeder | undefined) {
  if (!recorded || !found) return [];
  const standing = standingOf(recorded, found);
  if (standing === "feeder") return [];
  if (standingOf(next, found) === "feeder") {
    return standing === "other shadow"
      ? [`From here on a new shadow in ${describeAddress(found)} feeds the archive. Every archived row is kept.`]
      : [
          `From here on ${describeAddress(found)} feeds the archive, in place of ${describeAddress(recorded)}. Every archived row is kept.`,
        ];
  }
  return [
    "The shadow in Postgres is not the one that feeds this history. Nothing is removed on its word until it has a history of its own.",
  ];
}
