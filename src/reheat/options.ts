import { requireDuration } from "../duration.ts";
import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError } from "../errors.ts";
import { count, roughSize } from "../text.ts";
import { parseRange } from "../time.ts";
import { checkMatch, type Match } from "../values/match.ts";
import { DEFAULT_JOBS, parseWait } from "./carry.ts";

export interface ReheatOptions {
  table: string;
  /** A date, an ISO time (UTC unless it has a zone) or an age such as `90d`. The range stops short of `to`. */
  from: string;
  to: string;
  /** How long the lease lasts. Default: `7d`. */
  keep?: string | undefined;
  /** Only rows that have, in every one of these columns, one of its values. */
  match?: Match | undefined;
  /** Refuses a range whose leases would have more rows. */
  maxRows?: number | undefined;
  /** Chunks to load at once. Default: 4. */
  jobs?: number | undefined;
  /** How long to keep trying for a chunk's lock. Default: `1m`. */
  wait?: string | undefined;
  /** Replaces a lease even where the archive no longer holds its rows. */
  force?: boolean | undefined;
  /** Replaces a partition that was made over a dropped chunk with a lease, if the archive holds all its rows. */
  replaceLate?: boolean | undefined;
  dryRun?: boolean | undefined;
}

export type Asked = ReturnType<typeof parseOptions>;

const MAX_JOBS = 32;
/** A history is named after its shadow, and Postgres cuts `_shadow_<table>` at 63 bytes. */
const LONGEST_NAME = 55;

/** Checks what needs no connection. */
export function parseOptions(options: ReheatOptions) {
  const { keep = "7d", jobs = DEFAULT_JOBS, force = false, replaceLate = false, dryRun = false } = options;
  const match = Object.entries(options.match ?? {});
  if (requireDuration("--keep", keep) === 0) {
    refuse("BAD_DURATION", `--keep ${keep} would end the lease at once.`, "Give a longer one, such as 12h or 7d.");
  }
  if (!Number.isInteger(jobs) || jobs < 1 || jobs > MAX_JOBS) {
    refuse(
      "USAGE",
      `--jobs takes a whole number from 1 to ${MAX_JOBS}.`,
      `Leave it out to load ${DEFAULT_JOBS} chunks at once.`,
    );
  }
  checkMatch(options.match ?? {});
  return {
    table: archiveName(options.table),
    ...parseRange({ from: options.from, to: options.to }),
    keep,
    match: match.flatMap(([column, values]) => values.map((value) => [column, value] as const)),
    jobs,
    maxRows: checkMaxRows(options.maxRows),
    waitSeconds: parseWait(options.wait),
    force,
    replaceLate,
    dryRun,
  };
}

export function checkMaxRows(maxRows: number | undefined): number | undefined {
  if (maxRows === undefined || (Number.isSafeInteger(maxRows) && maxRows >= 0)) return maxRows;
  return refuse("USAGE", "--max-rows takes a whole number.", "For example: --max-rows 1000000");
}

export function refuseMoreRows(table: string, rows: number, bytes: number, maxRows: number | undefined): void {
  if (maxRows === undefined || rows <= maxRows) return;
  throw new ColdtierError({
    code: "TOO_MANY_ROWS",
    kind: "check",
    table,
    message: `The range has ${count(rows, "row")} (${roughSize(bytes)} in Postgres), which is more than --max-rows (${maxRows}). Nothing is loaded.`,
    hint: "Narrow the range, add a --match, or raise the limit.",
  });
}

/** Takes a long ChronoTable by its name in Postgres too. */
export function archiveName(table: string): string {
  const { read } = new TextEncoder().encodeInto(table, new Uint8Array(LONGEST_NAME));
  return table.slice(0, read).toLowerCase();
}

function refuse(code: ErrorCode, message: string, hint: string): never {
  throw new ColdtierError({ code, kind: "usage", message, hint });
}
