import type { Pass } from "../archive/passes.ts";
import type { ErrorCode } from "../error-codes.ts";
import type { Problem } from "../errors.ts";
import type { Delay } from "../lifecycle/care.ts";
import { secondsSince } from "../time.ts";

// What needs a person, and what passes by itself.

/** Enough for the feed's snapshot, a RollUp's refresh, or an hourly job's next run. */
export const PASSING_SECONDS = 2 * 3600;

/** These come of a feed that is a step behind Postgres, or of another command at work. They count only if they last. */
const PASSING: readonly ErrorCode[] = [
  "BEYOND_THE_JOB",
  "COLUMNS_DIFFER",
  "DIRTY_BUCKETS",
  "FEED_NOT_STARTED",
  "HISTORY_CHANGED",
  "LAKEHOUSE_CONFLICT",
  "LOCK_BUSY",
  "LOCK_TIMEOUT",
  "NOT_CONVERTED",
  "OVERTAKEN",
  "REDEPLOYED",
  "REFRESH_CONTENDED",
  "REFRESH_STOPPED",
  "SHADOW_BUSY",
  "SHADOW_OUT_OF_STEP",
  "SNAPSHOT_PENDING",
  "TABLE_BUSY",
  "UNMIRRORED_ROWS",
];

/** While these last, writes do not reach the archive. They get as long as the lag may be. */
const LAG: readonly ErrorCode[] = [
  "FEED_NOT_STARTED",
  "FEED_STUCK",
  "HISTORY_CHANGED",
  "NO_HISTORY",
  "REFRESH_STOPPED",
  "SHADOW_OUT_OF_STEP",
  "SNAPSHOT_PENDING",
];

/** Retention may drop a partition between its listing and its reading. */
const isOvertakenByDrop = ({ code, message }: Problem) =>
  code === "LAKEBASE_FAILED" && /relation .* does not exist|could not open relation/.test(message);

/** Collects one table's troubles over a pass. */
export function createTriage(maxLagSeconds: number) {
  const problems: Problem[] = [];
  const delays = new Map<string, Delay[]>();
  const triage = {
    await(delay: Delay) {
      delays.set(delay.key, [...(delays.get(delay.key) ?? []), delay]);
    },
    object(problem: Problem) {
      if (!problems.some(({ code }) => code === problem.code)) problems.push(problem);
    },
    /** Either of the two, by its code unless `mayPass` is given. */
    sort(problem: Problem, mayPass = PASSING.includes(problem.code) || isOvertakenByDrop(problem)) {
      if (!mayPass) return triage.object(problem);
      if (delays.has(problem.code)) return;
      const seconds = LAG.includes(problem.code) ? maxLagSeconds : PASSING_SECONDS;
      triage.await({ key: problem.code, message: problem.message, overdue: { seconds, problem } });
    },
    isStopped: () => problems.length > 0,
    /** `earlier` says since when the last pass was waiting for what. */
    conclude(earlier: Pass["waiting"]) {
      const now = new Date().toISOString();
      const since = Object.fromEntries([...delays.keys()].map((key) => [key, earlier[key] ?? now]));
      const waiting: string[] = [];
      // What stops a table explains whatever else is behind.
      const isExplained = problems.length > 0;
      for (const { key, message, overdue } of [...delays.values()].flat()) {
        if (overdue && secondsSince(since[key] ?? now) > overdue.seconds) triage.object(overdue.problem);
        else if (!isExplained || !overdue) waiting.push(message);
      }
      return { problems, waiting, since };
    },
  };
  return triage;
}

export type Triage = ReturnType<typeof createTriage>;
