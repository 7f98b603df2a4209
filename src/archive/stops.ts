import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import type { Entry } from "./statements/log.ts";

/** Why a run stops before it writes, by the code in the log's `reason`. The log's `detail` replaces `cause`. */
export const STOPS = {
  HISTORY_CHANGED: {
    cause: "The history has been overwritten, or its columns have changed.",
    hint: "Run `coldtier deploy-views` to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days.",
  },
  REDEPLOYED: {
    cause: "This refresh was written for another definition of the archive than the deployed one.",
    hint: "Run `coldtier deploy-views`. For a job, then run `coldtier deploy-jobs`, or `coldtier generate` and deploy the bundle.",
  },
  UNREADABLE_EVENT: {
    cause: "The history has an event that cannot be read.",
    hint: "No event is ever skipped. Check that only the change feed writes to the history, and whether a newer coldtier knows such events.",
  },
  REMOVALS: {
    cause: "The history removes more than the guard allows.",
    hint: "If these rows should go, run `coldtier refresh --allow-removals`. If the shadow was pruned to save space, run `coldtier refresh --keep-removed` to keep them in the archive.",
  },
  OVERTAKEN: {
    cause: "Another refresh started at the same moment.",
    hint: "Run it again.",
  },
} as const;

export function stopError(
  _project: Project,
  table: string,
  { reason, detail }: Pick<Entry, "reason" | "detail">,
): ColdtierError {
  const code = reason as keyof typeof STOPS;
  const message = `${detail ?? STOPS[code].cause} The archive is unchanged.`;
  return new ColdtierError({ code, kind: "check", table, message, hint: STOPS[code].hint });
}
