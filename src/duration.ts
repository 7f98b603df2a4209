import { ColdtierError } from "./errors.ts";

export const UNIT_SECONDS = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 } as const;
export const DURATION = /^\s*(\d{1,9})\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)\s*$/;
/** A lone capital M could mean months, which have no fixed length. */
export const MONTHS = /\d\s*M\s*$/;

/** Seconds in `90s`, `15m`, `12h`, `30d`, `2 weeks` and the like; undefined for anything else. */
export function parseDuration(text: string): number | undefined {
  if (MONTHS.test(text)) return undefined;
  const [, amount, unit] = DURATION.exec(text.toLowerCase()) ?? [];
  return unit ? Number(amount) * UNIT_SECONDS[unit[0] as keyof typeof UNIT_SECONDS] : undefined;
}

/** The largest of d, h, m and s that divides the duration: the inverse of `parseDuration`. */
export function formatDuration(seconds: number): string {
  const unit = (["d", "h", "m"] as const).find((each) => seconds > 0 && seconds % UNIT_SECONDS[each] === 0) ?? "s";
  return `${seconds / UNIT_SECONDS[unit]}${unit}`;
}

/** The seconds in an option's duration, if it is given. */
export function requireDuration(flag: string, text: string): number;
export function requireDuration(flag: string, text: string | undefined): number | undefined;
export function requireDuration(flag: string, text: string | undefined): number | undefined {
  const seconds = text === undefined ? undefined : parseDuration(text);
  if (text === undefined || seconds !== undefined) return seconds;
  const message = `${flag} ${JSON.stringify(text)} is not a duration.`;
  throw new ColdtierError({
    code: "BAD_DURATION",
    kind: "usage",
    message,
    hint: "Write it like 90s, 15m, 12h or 30d.",
  });
}

/** A length of time in its largest whole unit, as long as that is at least 2: `90s`, `5m`, `30h`, `3d`. */
export function roughly(seconds: number): string {
  const units = [
    ["d", 86_400],
    ["h", 3600],
    ["m", 60],
  ] as const;
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(0, Math.round(seconds / size))}${unit}`;
}
