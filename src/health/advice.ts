import { command, type Place } from "../command.ts";
import type { Config } from "../config/config.ts";
import { displayName } from "../sql/fragment.ts";
import { shortTime } from "../time.ts";

/** How to start Lakebase CDF for LakeTS' shadows. */
export function startTheFeed({ lakehouse }: Pick<Config, "lakehouse">): string {
  const destination = displayName(lakehouse.historySchema);
  return `Start the feed: on the Lakebase branch, start Lakebase CDF from the Postgres schema lakets_cdf to ${destination}.`;
}

/** The commands that give a table a new shadow and a new history, and keep its archive. */
export function restartSyncAdvice(place: Place, table: string, ...disableFlags: "--force"[]): string {
  return [
    command(place, "sync disable", table, ...disableFlags),
    command(place, "sync enable", table),
    "# Once the feed has started a new history:",
    command(place, "deploy-views", table),
    command(place, "verify", table, "--repair"),
  ].join("\n");
}

export function describeRange({ from, to }: { from: string | null; to: string | null }): string {
  if (from && to) return `${shortTime(from)} to ${shortTime(to)}`;
  if (to) return `before ${shortTime(to)}`;
  return from ? `from ${shortTime(from)}` : "all rows";
}

/** A length of time in its largest whole unit, as long as that is at least 2: `90s`, `5m`, `30h`, `3d`. */
export function roughly(seconds: number): string {
  const units = [
    ["d", 86_400],
    ["h", 3600],
    ["m", 60],
  ] as const;
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(0, Math.round(seconds / size))}${unit}`;
}

export const secondsSince = (time: string) => (Date.now() - Date.parse(time)) / 1000;
