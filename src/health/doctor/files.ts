import { databricks } from "../../sql/dialect.ts";
import { displayName, qualified, sql } from "../../sql/fragment.ts";
import { count } from "../../text.ts";
import type { Check } from "./check.ts";
import { lines } from "./steps.ts";

/** The feed writes a file every 15 seconds, and counts on something else to compact them. */
const MANY_SMALL = { files: 1000, bytes: 8 * 2 ** 20 };

export const smallFiles: Check = async ({ project, state, backlog }) => {
  if (!state || backlog?.changed) return undefined;
  const lakehouse = await project.lakehouse();
  if (lakehouse.dialect.name !== "databricks") return undefined;
  const [detail] = await lakehouse.query(sql`DESCRIBE DETAIL ${qualified(state.history)}`, project);
  const [files, bytes] = [Number(detail?.numFiles), Number(detail?.sizeInBytes)];
  if (!(files >= MANY_SMALL.files && bytes / files < MANY_SMALL.bytes)) return undefined;
  return {
    code: "SMALL_FILES",
    severity: "warning",
    message: `${displayName(state.history)} has ${count(files, "file")}, of ${Math.ceil(bytes / files / 1024).toLocaleString("en-US")} kB on average.`,
    consequence: "Every refresh, and every query of the view, opens more files than it needs to.",
    fix: lines(
      "-- In Databricks. Predictive optimization does this by itself, where it is on.",
      `${sql`OPTIMIZE ${qualified(state.history)}`.render(databricks)};`,
    ),
  };
};
