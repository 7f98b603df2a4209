import { command, type Place } from "../command.ts";
import type { Config } from "../config/config.ts";
import { displayName } from "../sql/fragment.ts";

/** How long a command, or one that is suggested, waits for the feed. */
export const FEED_WAIT = "10m";

/** The command that follows a new or altered shadow. It can be pasted at once, as it waits for the snapshot. */
export const deployOnceFed = (place: Place, table: string | undefined) =>
  command(place, "deploy-views", table, "--wait", FEED_WAIT);

/** How to start Lakebase CDF for LakeTS' shadows. */
export function startTheFeed({ lakehouse }: Pick<Config, "lakehouse">): string {
  const destination = displayName(lakehouse.historySchema);
  return `Start the feed: on the Lakebase branch, start Lakebase CDF from the Postgres schema lakets_cdf to ${destination}.`;
}

export const RESTART_THE_FEED =
  "If the history gets no event for hours, delete the feed and create it again, keeping its Delta tables.";
