import { hasCode } from "../errors.ts";
import type { Lakehouse } from "../lakehouse/lakehouse.ts";
import { databricks } from "../sql/dialect.ts";
import { join, literal, qualified, sql, type TableName } from "../sql/fragment.ts";
import type { TableAt } from "../sql/query.ts";

/** What a history held just before the feed overwrote it. */
export interface Overwritten extends TableAt {
  version: number;
  /** When this version was itself committed, which is what Delta's limit on time travel counts from. */
  committedAt: Date;
  overwrittenAt: Date;
}

/** The feed commits every 15 s, so the last of these covers the 30 days for which Delta keeps its log. */
const PAGES = [1000, 10_000, 250_000];
export const MOST_VERSIONS = Math.max(...PAGES);

const DAY_MS = 86_400_000;

/**
 * Newest first, reading no further back than it is asked to, or than `since`, an ISO time. Whether a version's files
 * are still there shows only on reading it.
 */
export async function* overwrittenVersions(
  lakehouse: Lakehouse,
  table: TableName,
  since: string | undefined,
): AsyncGenerator<Overwritten> {
  let given = Number.POSITIVE_INFINITY;
  for (const limit of PAGES) {
    const commits = await lakehouse.versions(table, limit);
    for (const [index, { version, rewrites, committedAt: overwrittenAt }] of commits.entries()) {
      if (!rewrites || version === 0 || version >= given || index === limit - 1) continue;
      given = version;
      yield {
        table,
        version: version - 1,
        committedAt: commits[index + 1]?.committedAt ?? overwrittenAt,
        overwrittenAt,
      };
    }
    // Events and commits are timed by different clocks.
    const oldest = commits[limit - 1]?.committedAt.getTime();
    if (oldest === undefined || (since && oldest < Date.parse(since) - DAY_MS)) return;
  }
}

/** Undefined where time travel no longer reaches. Any other failure is thrown: it may pass, and rows hang on it. */
export async function unlessGone<T>(work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (error) {
    if (hasCode(error, "VERSION_GONE")) return undefined;
    throw error;
  }
}

/** Delta refused for the version's age alone. Its files may well be there. */
export const isPastRetention = (error: unknown) =>
  hasCode(error, "VERSION_GONE") && /TIME_TRAVEL_BEYOND|deletedFileRetentionDuration/.test(error.message);

const RETENTION = "delta.deletedFileRetentionDuration";
const UNIT_SECONDS = { second: 1, minute: 60, hour: 3600, day: 86_400, week: 604_800 };
const DEFAULT_LOG_DAYS = 30;

/** Until when Delta lets a version be read that was committed then, and keeps the files that were replaced then. */
export async function reachableUntil(
  lakehouse: Lakehouse,
  { table, committedAt }: Pick<Overwritten, "table" | "committedAt">,
): Promise<Date> {
  const setting = (await lakehouse.properties(table))[RETENTION] ?? "1 week";
  const parts = [...setting.toLowerCase().matchAll(/(\d+)\s*(second|minute|hour|day|week)/g)];
  const seconds = parts.reduce(
    (sum, [, n, unit]) => sum + Number(n) * UNIT_SECONDS[unit as keyof typeof UNIT_SECONDS],
    0,
  );
  return new Date(committedAt.getTime() + seconds * 1000);
}

/** The statement that keeps a version readable for a week past `from`. Databricks wants the log kept at least as long. */
export function extendReach({ table, committedAt }: Overwritten, from: Date): string {
  const days = Math.ceil((from.getTime() - committedAt.getTime()) / DAY_MS) + 7;
  const names = days > DEFAULT_LOG_DAYS ? [RETENTION, "delta.logRetentionDuration"] : [RETENTION];
  const settings = join(names.map((name) => sql`${literal(name)} = ${literal(`interval ${days} days`)}`));
  return `${sql`ALTER TABLE ${qualified(table)} SET TBLPROPERTIES (${settings})`.render(databricks)};`;
}
