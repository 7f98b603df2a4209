import { DURATION, MONTHS, parseDuration, UNIT_SECONDS } from "./duration.ts";
import { ColdtierError } from "./errors.ts";
import { count } from "./text.ts";

const ISO_TIME =
  /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::([0-5]\d)(?:\.(\d{1,6}))?)? ?(?:Z|UTC|([+-](?:0\d|1[0-5]))(?::?([0-5]\d))?)?)?$/i;

const NOW = /^now$/i;
const AGO = /\s+ago$/i;
const DAY_AND_MONTH = /^\d\d?[/.-]\d\d?[/.-]\d{2,4}(?!\w)/;
const AMBIGUOUS = "ambiguous: day and month could be either way round";
const TIME_HINT =
  "Write a date (2026-03-04), an ISO time (2026-03-04T12:00, UTC unless it has a zone) or an age (90d).";

/**
 * The one definition of what a time and a duration look like. The re-heat job takes them as text where no TypeScript
 * runs, so the install script fills these into its Postgres functions. Both read the patterns alike.
 */
export const TIME_GRAMMAR = {
  iso_time: ISO_TIME.source,
  now: NOW.source,
  ago: AGO.source,
  day_and_month: DAY_AND_MONTH.source,
  duration: DURATION.source,
  months: MONTHS.source,
  unit_seconds: JSON.stringify(UNIT_SECONDS),
  ambiguous: AMBIGUOUS,
  time_hint: TIME_HINT,
};

/**
 * A date, an ISO time, `now` or a duration ago, as ISO text in UTC with six decimals, which sorts as time does.
 */
export function parseTime(text: string, flag: string, now = new Date()): string {
  const given = text.trim();
  const ago = NOW.test(given) ? 0 : parseDuration(given.replace(AGO, ""));
  const [, date, clock = "00:00", seconds = "00", decimals = "", hours = "+00", minutes = "00"] =
    ISO_TIME.exec(given) ?? [];
  const time = new Date(ago === undefined ? `${date}T${clock}:${seconds}${hours}:${minutes}` : +now - ago * 1000);
  // Date would roll 30 February over into March.
  const isRealDate = ago !== undefined || new Date(`${date}T00:00Z`).getUTCDate() === Number(date?.slice(-2));
  if (isRealDate && time.getUTCFullYear() >= 1 && time.getUTCFullYear() <= 9999) {
    const iso = time.toISOString();
    return `${iso.slice(0, 20)}${(ago === undefined ? decimals : iso.slice(20, 23)).padEnd(6, "0")}Z`;
  }
  throw new ColdtierError({
    code: "BAD_TIME",
    kind: "usage",
    message: `${flag} ${JSON.stringify(text)} is ${DAY_AND_MONTH.test(given) ? AMBIGUOUS : "not a time"}.`,
    hint: TIME_HINT,
  });
}

export interface Range {
  from: string;
  to: string;
}

/** The times that ISO text sorts. */
export const ORDINARY_TIMES = { from: "0001-01-02T00:00:00.000000Z", to: "9999-12-30T00:00:00.000000Z" };

/** A half-open range, either end of which may be left out. */
export function parseRange(range: Range): Range;
export function parseRange(range: Partial<Record<keyof Range, string | undefined>>): Partial<Range>;
export function parseRange(range: Partial<Record<keyof Range, string | undefined>>): Partial<Range> {
  const now = new Date();
  const from = range.from === undefined ? undefined : parseTime(range.from, "--from", now);
  const to = range.to === undefined ? undefined : parseTime(range.to, "--to", now);
  if (from && to && from >= to) {
    throw new ColdtierError({
      code: "BAD_RANGE",
      kind: "usage",
      message: `--from (${shortTime(from)}) is not before --to (${shortTime(to)}).`,
      hint: "A range includes --from and stops short of --to: one day is --from 2026-03-04 --to 2026-03-05.",
    });
  }
  return { ...(from && { from }), ...(to && { to }) };
}

/** An ISO time in UTC with six decimals, in which form it compares with others as text. */
export const fullTime = (iso: string) =>
  iso.replace(/(?:\.(\d+))?Z$/, (_, decimals = "") => `.${decimals.padEnd(6, "0")}Z`);

/** An ISO time in UTC without the parts that are zero. */
export function shortTime(iso: string): string {
  return iso
    .replace(/\.0+Z$/, "Z")
    .replace(/(T\d\d:\d\d):00Z$/, "$1Z")
    .replace(/T00:00Z$/, "");
}

/** A time as the lakehouse prints it, in UTC if it has no zone, as ISO 8601 to the millisecond. */
export function isoTime(text: string): string {
  const zoned = /(Z|[+-]\d\d(:\d\d)?)$/.test(text) ? text.replace(/([+-]\d\d)$/, "$1:00") : `${text}Z`;
  return new Date(zoned.replace(" ", "T")).toISOString();
}

export function describeRange({ from, to }: { from: string | null; to: string | null }): string {
  if (from && to) return `${shortTime(from)} to ${shortTime(to)}`;
  if (to) return `before ${shortTime(to)}`;
  return from ? `from ${shortTime(from)}` : "all rows";
}

/** From the first range's start to the last one's end. */
export const describeRanges = (ranges: readonly Range[]) =>
  `${count(ranges.length, "chunk")} (${describeRange({ from: ranges[0]?.from ?? null, to: ranges.at(-1)?.to ?? null })})`;

export const secondsSince = (time: string) => (Date.now() - Date.parse(time)) / 1000;
