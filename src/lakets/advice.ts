import { command, type Place } from "../command.ts";
import type { Config } from "../config/config.ts";
import { displayName } from "../sql/fragment.ts";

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
