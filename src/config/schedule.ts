import type { z } from "zod";
import { parseDuration, UNIT_SECONDS } from "../duration.ts";
import type { Maintenance, Schedule } from "./config.ts";
import { duration, flag, parsed, section } from "./values.ts";

export const HOURLY: Schedule = { cron: "0 0 * * * ?", timezone: "UTC", paused: false };

/** Quartz restarts its steps each hour and each day, so only an interval that divides one of those stays even. */
function cronForInterval(text: string): string | undefined {
  const minutes = (parseDuration(text) ?? 0) / 60;
  const divides = (part: number, whole: number) => Number.isInteger(part) && part < whole && whole % part === 0;
  if (divides(minutes, 60)) return `0 0/${minutes} * * * ?`;
  if (minutes === 60) return HOURLY.cron;
  if (divides(minutes / 60, 24)) return `0 0 0/${minutes / 60} * * ?`;
  if (minutes === 24 * 60) return "0 0 0 * * ?";
  return minutes === 7 * 24 * 60 ? "0 0 0 ? * MON" : undefined;
}

/** The greatest number in each of Quartz's fields. */
const FIELD_LIMITS = [59, 59, 23, 31, 12, 7, 2199];

function parseQuartz(text: string): string | undefined {
  const fields = text.toUpperCase().split(/\s+/);
  const fits = (field: string, index: number) =>
    (index < 3 ? /^[\d*,/-]+$/ : /^[\dA-Z*?,/#-]+$/).test(field) &&
    (field.match(/\d+/g) ?? []).every((digits) => Number(digits) <= (FIELD_LIMITS[index] ?? -1));
  const oneDayField = (fields[3] === "?") !== (fields[5] === "?");
  return [6, 7].includes(fields.length) && fields.every(fits) && oneDayField ? fields.join(" ") : undefined;
}

/** Java's zone ids are case-sensitive and Intl's are not. A well-formed alias stays, as Node versions differ on those. */
function parseZone(text: string): string | undefined {
  try {
    const { timeZone } = new Intl.DateTimeFormat("en-US", { timeZone: text }).resolvedOptions();
    const isAlias = timeZone.toLowerCase() !== text.toLowerCase();
    return isAlias && /^[A-Z]\w+(\/[A-Z][a-z][\w-]*)+$/.test(text) ? text : timeZone;
  } catch {
    return undefined;
  }
}

const timing = {
  every: parsed(
    cronForInterval,
    "minutes that divide an hour (15m), hours that divide a day (6h), 1d or 1w; else use `cron`",
  )
    .optional()
    .describe("An interval: minutes that divide an hour (`15m`), hours that divide a day (`6h`), `1d` or `1w`."),
  cron: parsed(
    parseQuartz,
    'a Quartz expression: seconds first, and ? in one of the two day fields, as in "0 30 2 * * ?"',
  )
    .optional()
    .describe("In place of `every`: a Quartz expression, seconds first, such as `0 30 2 * * ?`."),
  timezone: parsed(parseZone, "a time zone, such as UTC or Europe/Berlin")
    .optional()
    .describe("The zone that the schedule is read in. Default: `UTC`."),
  paused: flag.optional().describe("Deploys the schedule paused."),
};

type Timing = z.output<z.ZodObject<typeof timing>>;

function scheduleOf({ every, cron, timezone, paused }: Timing, context: z.RefinementCtx): Schedule {
  if (every && cron) context.addIssue("Give `every` or `cron`, not both.");
  return { cron: every ?? cron ?? HOURLY.cron, timezone: timezone ?? HOURLY.timezone, paused: paused ?? false };
}

/** For a job that has work even when no table changes. */
export const clockSchedule = section(timing).transform(scheduleOf);

export const schedule = section({
  ...timing,
  on_update: flag
    .optional()
    .describe("Runs when a history changes, so that a quiet table costs nothing, and at most as often as `every`."),
}).transform(({ on_update, ...written }, context): Schedule => {
  if (on_update && (written.cron || written.timezone))
    context.addIssue("`on_update` goes by changes, not by the clock. Leave out `cron` and `timezone`.");
  return { ...scheduleOf(written, context), ...(on_update && { onUpdate: true }) };
});

export const maintenance = section({
  ...timing,
  max_lag: duration
    .optional()
    .describe("How long an archive may be behind, or the feed stalled, before a person is needed. Default: `2h`."),
}).transform(
  ({ max_lag, ...written }, context): Maintenance => ({
    ...scheduleOf(written, context),
    ...(max_lag !== undefined && { maxLagSeconds: max_lag }),
  }),
);

/** The longest time between two runs: exact for what `every` writes, and never too short for another expression. */
export function longestGap(cron: string): number {
  const [, minutes = "", hours = "", day = "", month = "", weekday = ""] = cron.split(" ");
  const isAny = (field: string) => field === "*" || field === "?";
  const stepOf = (field: string) => (field === "*" ? 1 : Number(/^[0*]\/(\d+)$/.exec(field)?.[1]));
  const { m, h, d, w } = UNIT_SECONDS;
  if (!isAny(month)) return 366 * d;
  // Not every month has a 31st, or a fifth Monday.
  if (!isAny(day) || /[#L]/.test(weekday)) return 124 * d;
  if (!isAny(weekday)) return w;
  if (hours !== "*") return stepOf(hours) * h || d;
  return stepOf(minutes) * m || h;
}
