import type { Problem } from "../errors.ts";
import type { Project } from "../project.ts";

/** What each step of a chunk's life works on, and how it reports. A step reads the archive's state for itself. */
export interface Care {
  project: Project;
  dryRun: boolean;
  /** The servers' time when the work began. */
  now: Date;
  /** Take the archive as it is, wherever it holds every row that Postgres has. */
  accept: boolean;
  /** Something that only a person can settle. */
  object(problem: Problem): void;
  /** Something that should pass by itself. */
  await(delay: Delay): void;
}

export interface Delay {
  /** Tells it from other delays, from one pass to the next. */
  key: string;
  message: string;
  /** What it becomes once it has lasted for so long. */
  overdue?: { seconds: number; problem: Problem } | undefined;
}

/** Objects to a loss, or under `--accept` says what is given up. */
export function isAccepted({ project, accept, object }: Care, loss: Problem): boolean {
  if (!accept) object(loss);
  else
    project.notify({
      kind: "warning",
      table: loss.table,
      message: `${loss.message} That is accepted, as --accept asks.`,
    });
  return accept;
}
