import type { Problem } from "../errors.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { describeRange, type Range } from "../time.ts";

/** What each step of a chunk's life works on, and how it reports. A step reads the archive's state for itself. */
export interface Care {
  project: Project;
  dryRun: boolean;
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

/** Maintenance gives way to a busy table, and comes back at the next pass. */
export const PATIENCE_SECONDS = 10;

/** From the first range's start to the last one's end. */
export const describeRanges = (ranges: readonly Range[]) =>
  `${count(ranges.length, "chunk")} (${describeRange({ from: ranges[0]?.from ?? null, to: ranges.at(-1)?.to ?? null })})`;
