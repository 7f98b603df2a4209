import { formatDuration, parseDuration } from "../duration.ts";
import { fullTime } from "../time.ts";

// `expire_after`: a duration, or calendar years.

const YEARS = /^\s*(\d{1,3})\s*(y|yrs?|years?)\s*$/i;
const MOST_SECONDS = 999 * 365 * 86_400;

/** In its one spelling, such as `7y` or `90d`. Undefined for anything else, and for no time at all. */
export function parseExpiry(text: string): string | undefined {
  const years = Number(YEARS.exec(text)?.[1]);
  if (years > 0) return `${years}y`;
  const seconds = parseDuration(text);
  return seconds && seconds <= MOST_SECONDS ? formatDuration(seconds) : undefined;
}

/** As ISO text with six decimals. From 29 February it goes the way that keeps rows longer. */
function moved(time: Date, expireAfter: string, direction: 1 | -1): string {
  const years = Number(YEARS.exec(expireAfter)?.[1] ?? 0);
  const result = new Date(time.getTime() + direction * (years ? 0 : Number(parseDuration(expireAfter))) * 1000);
  result.setUTCFullYear(result.getUTCFullYear() + direction * years);
  if (years && direction < 0 && result.getUTCDate() !== time.getUTCDate()) result.setUTCDate(0);
  return fullTime(result.toISOString());
}

/** A range that ended by this time is due. */
export const horizonOf = (expireAfter: string, now = new Date()) => moved(now, expireAfter, -1);

/** When a range that ends at this time is due. */
export const dueAt = (expireAfter: string, end: string) => moved(new Date(end), expireAfter, 1);

/** Whether it would remove nothing that the `confirmed` one would not. */
export function isConfirmed(expireAfter: string, confirmed: string | undefined, now = new Date()): boolean {
  return confirmed !== undefined && horizonOf(expireAfter, now) <= horizonOf(confirmed, now);
}
