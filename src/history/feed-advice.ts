import type { Config } from "../config/config.ts";
import { displayName } from "../sql/fragment.ts";

/** How to start Lakebase CDF for LakeTS' shadows. */
export function startTheFeed({ lakehouse }: Pick<Config, "lakehouse">): string {
  const destination = displayName(lakehouse.historySchema);
  return `Start the feed: on the Lakebase branch, start Lakebase CDF from the Postgres schema lakets_cdf to ${destination}.`;
}
