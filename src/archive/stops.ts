import { command, type Place } from "../command.ts";
import { ColdtierError, type Problem } from "../errors.ts";
import type { Entry } from "./statements/log.ts";

/** The complete command for one table, in backticks. */
type Suggest = (verb: string, ...flags: string[]) => string;

interface Stop {
  cause: string;
  /** `verb` is the command that stopped: only `deploy-views` can drain. */
  hint(suggest: Suggest, verb: string, place: Place): string;
}

/** Why a run stops before it writes, by the code in the log's `reason`. The log's `detail` replaces `cause`. */
export const STOPS = {
  HISTORY_CHANGED: {
    cause: "The history has been overwritten, or its columns have changed.",
    hint: (suggest) =>
      `Run ${suggest("deploy-views")} to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days.`,
  },
  REDEPLOYED: {
    cause: "This refresh was written for another definition or format of the archive than the deployed one.",
    hint: (suggest, _, place) =>
      `Run ${suggest("deploy-views")}. For a job, then run \`${command(place, "deploy-jobs", undefined)}\`, or \`${command(place, "generate", undefined)}\` and deploy the bundle.`,
  },
  UNREADABLE_EVENT: {
    cause: "The history has an event with an unknown change type, or without a position or a transaction id.",
    hint: (suggest) =>
      `No event is ever skipped. Check that only the change feed writes to the history, and whether a newer coldtier knows such events. To leave it behind, have the feed write a new snapshot with ${suggest("sync resnapshot")}.`,
  },
  REMOVALS: {
    cause: "The history removes more than the guard allows.",
    hint: (suggest, verb) =>
      `If the shadow was pruned to save space, keep the rows in the archive with ${suggest(verb, "--keep-removed")}. If they should go for good, run ${suggest(verb, "--allow-removals")}.`,
  },
  ARCHIVE_CHANGED: {
    cause: "The archive was changed outside coldtier.",
    hint: (suggest) =>
      `Undo that change with RESTORE TABLE, which also brings back rows that only the archive had. Or put back what the history holds with ${suggest("refresh", "--full")}.`,
  },
  BEYOND_THE_JOB: {
    cause: "Events have come late or meet imported rows, or a keep or a recomputation is unfinished.",
    hint: (suggest) => `That is beyond the job's SQL. Run ${suggest("refresh")}, or wait for a pass of maintain.`,
  },
  LOG_DAMAGED: {
    cause: "The ledger has lost entries that the archive depends on, or the refresh log is gone.",
    hint: (suggest) => `Run ${suggest("deploy-views")} to mend it from the archive. No archived row is lost.`,
  },
  OVERTAKEN: {
    cause: "Another refresh started at the same moment.",
    hint: () => "Run it again.",
  },
} as const satisfies Record<string, Stop>;

export type StopCode = keyof typeof STOPS;

export const isStop = (code: string | null | undefined): code is StopCode => Object.hasOwn(STOPS, code ?? "");

export const UNCHANGED = "The archive is unchanged.";

export function stopHint(place: Place, table: string, code: StopCode, verb = "refresh"): string {
  const stop: Stop = STOPS[code];
  return stop.hint((each, ...flags) => `\`${command(place, each, table, ...flags)}\``, verb, place);
}

export function stopError(
  place: Place,
  table: string,
  { reason, detail }: Pick<Entry, "reason" | "detail">,
  verb?: string,
) {
  const code = reason as StopCode;
  const message = `${detail ?? STOPS[code].cause} ${UNCHANGED}`;
  return new ColdtierError({ code, kind: "check", table, message, hint: stopHint(place, table, code, verb) });
}

/** The stop that a job's error reports, as the CLI would have put it. */
export function stopIn(place: Place, table: string, error: string): Problem | undefined {
  const end = error.indexOf(UNCHANGED);
  const code = Object.keys(STOPS).find((each) => error.includes(`(${each})`));
  if (end < 0 || !isStop(code)) return undefined;
  const start = error.indexOf(`${table}: `);
  const message = error.slice(start < 0 ? 0 : start + table.length + 2, end + UNCHANGED.length);
  return { code, kind: "check", message, hint: stopHint(place, table, code) };
}

export const overtaken = (place: Place, table: string) =>
  stopError(place, table, { reason: "OVERTAKEN", detail: null });
