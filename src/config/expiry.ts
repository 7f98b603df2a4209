import { parseDuration, UNIT_SECONDS } from "../duration.ts";
import { fullTime } from "../time.ts";

// `expire_after`: days or weeks, calendar months or years, or `never`.

export const NEVER = "never";

const CALENDAR = /^\s*(\d{1,3})\s*(?:(y|yrs?|years?)|mos?|mons?|months?)\s*$/i;
const DAYS_OR_WEEKS = /\d\s*[dw]/i;
const MOST_DAYS = 999 * 365;

/** In its one spelling, such as `7y`, `18mo` or `90d`. Undefined for anything else: `18m` would be minutes. */
export function parseExpiry(text: string): string | undefined {
  if (text.toLowerCase() === NEVER) return NEVER;
  const [, amount, years] = CALENDAR.exec(text) ?? [];
  if (Number(amount) > 0) return `${Number(amount)}${years ? "y" : "mo"}`;
  const days = DAYS_OR_WEEKS.test(text) ? Number(parseDuration(text)) / UNIT_SECONDS.d : 0;
  return days > 0 && days <= MOST_DAYS ? `${days}d` : undefined;
}

/** As ISO text with six decimals. From a day that the other month lacks, it goes the way that keeps rows longer. */
function moved(time: Date, expireAfter: string, direction: 1 | -1): string {
  const [, amount, years] = CALENDAR.exec(expireAfter) ?? [];
  if (!amount) return fullTime(new Date(+time + direction * Number(parseDuration(expireAfter)) * 1000).toISOString());
  const result = new Date(time);
  result.setUTCMonth(result.getUTCMonth() + direction * Number(amount) * (years ? 12 : 1));
  if (result.getUTCDate() !== time.getUTCDate()) result.setUTCDate(direction < 0 ? 0 : 1);
  return fullTime(result.toISOString());
}

/** A range that ended by this time is due. */
export const horizonOf = (expireAfter: string, now: Date) => moved(now, expireAfter, -1);

/** When a range that ends at this time is due. */
export const dueAt = (expireAfter: string, end: string) => moved(new Date(end), expireAfter, 1);

/** Whether it would remove nothing that the `confirmed` one would not. */
export function isConfirmed(expireAfter: string, confirmed: string | undefined, now: Date): boolean {
  return confirmed !== undefined && horizonOf(expireAfter, now) <= horizonOf(confirmed, now);
}

/** Whether it would give up rows that Postgres is still meant to keep. */
export const isUnderRetention = (expireAfter: string, retentionSeconds: number, now: Date) =>
  Date.parse(horizonOf(expireAfter, now)) > +now - retentionSeconds * 1000;
