import { hasCode } from "../errors.ts";
import type { Lakehouse } from "../lakehouse/lakehouse.ts";
import type { TableName } from "../sql/fragment.ts";
import type { TableAt } from "../sql/query.ts";

/** What a history held just before the feed overwrote it. */
export interface Overwritten extends TableAt {
  version: number;
  overwrittenAt: Date;
}

/** Newest first. Whether a version's files are still there shows only on reading it. */
export async function overwrittenVersions(lakehouse: Lakehouse, table: TableName): Promise<Overwritten[]> {
  return (await lakehouse.versions(table))
    .filter(({ rewrites, version }) => rewrites && version > 0)
    .map(({ version, committedAt }) => ({ table, version: version - 1, overwrittenAt: committedAt }));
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

const UNIT_HOURS = { hour: 1, day: 24, week: 168 };
const DEFAULT_RETENTION_HOURS = 168;

/** Until when VACUUM must leave the files of an overwritten version. */
export async function reachableUntil(lakehouse: Lakehouse, { table, overwrittenAt }: Overwritten): Promise<Date> {
  const setting = (await lakehouse.properties(table))["delta.deletedFileRetentionDuration"] ?? "";
  const [, amount, unit] = /(\d+)\s*(hour|day|week)/.exec(setting.toLowerCase()) ?? [];
  const hours = unit ? Number(amount) * UNIT_HOURS[unit as keyof typeof UNIT_HOURS] : DEFAULT_RETENTION_HOURS;
  return new Date(overwrittenAt.getTime() + hours * 3_600_000);
}
