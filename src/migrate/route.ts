import type { Present } from "../archive/changed.ts";
import { adopting } from "../archive/estranged.ts";
import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import type { Project } from "../project.ts";
import type { PlanOptions } from "./plan.ts";

/**
 * The earlier histories that a migration reads on its way to the present one. It stops at any that has not been shown
 * to be this database's, unless a person says what it is.
 */
export function provenRoute(
  project: Project,
  { definition: { table } }: ArchiveState,
  { history, earlier, origins }: Present,
  { adopt, skipDrain }: PlanOptions,
): string[] {
  const isProven = (name: string) => adopt || (origins.get(name) ?? "own") === "own";
  const stop = (code: "SNAPSHOT_PENDING" | "OTHER_FEEDER", cause: string, hint: string) =>
    new ColdtierError({ code, kind: "check", table, message: `${cause} The archive is unchanged.`, hint });
  const ifOwn = `If it is this database's, run ${adopting(project, table)}.`;

  if (!isProven(history)) {
    const cause = `${history} is a new history, and has not been shown to come from this database rather than a branch.`;
    throw origins.get(history) === "awaited"
      ? stop(
          "SNAPSHOT_PENDING",
          cause,
          `Run \`${deployOnceFed(project, table)}\`: the feed's next delivery should show it. If it does not: ${ifOwn}`,
        )
      : stop("OTHER_FEEDER", cause, `That takes \`lakebase\`, with the table's sync on. ${ifOwn}`);
  }
  const doubtful = earlier.filter((name) => !isProven(name));
  if (doubtful.length === 0 || skipDrain) return earlier.filter(isProven);
  throw stop(
    "OTHER_FEEDER",
    `${doubtful.join(" and ")} came and went before ${history}, and may have come from a branch.`,
    `${ifOwn} To leave it out, run \`${command(project, "deploy-views", table, "--skip-drain")}\`.`,
  );
}
