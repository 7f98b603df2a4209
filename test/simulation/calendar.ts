import type { Setting } from "./story.ts";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];

/** Hours ahead of UTC, in January and February. */
export const ZONES = { UTC: 0, "Europe/Berlin": 1, "America/St_Johns": -3.5 };

/** LakeTS counts chunks and buckets from here, in its sessions' zone. */
const ORIGIN = Date.UTC(2000, 0, 1);

const toMinute = (time: number) => new Date(time).toISOString().slice(0, 16).replace("T", " ");

/** A story's days, each as long as a chunk. Times are what the column holds, to the minute, and in UTC if it has a zone. */
export function createCalendar({ time: type, hours, zone }: Setting) {
  const width = Math.max(hours * HOUR, type === "date" ? DAY : 0);
  const offset = ZONES[zone] * HOUR;
  // A bucket of two chunks begins with day 0.
  const firstOnTheClock = ORIGIN + Math.ceil((Date.UTC(2024, 0, 8) - ORIGIN) / (2 * width)) * 2 * width;
  const first = firstOnTheClock - (type === "timestamptz" ? offset : 0);
  const momentOf = (day: number) => firstOnTheClock - offset + day * width;
  let made = 0;

  return {
    seconds: width / 1000,
    /** When a day begins, for LakeTS. */
    momentOf,
    moment: (day: number) => `${toMinute(momentOf(day))}Z`,
    /** When it begins, in the column. */
    start: (day: number) => toMinute(first + day * width),
    /** Whole for the beginning of a day. */
    positionOf: (time: string) => (Date.parse(`${time}Z`) - first) / width,
    /** As one would type it. */
    typed: (time: string) => (type === "date" ? time.slice(0, 10) : time.replace(" ", "T")),

    /** A time within a day. It is a new one, unless it is a date: then what makes it new is the `suffix`, for the device. */
    next(day: number) {
      const step = type === "date" ? DAY : MINUTE * Math.floor(width / MINUTE / 359);
      const time = toMinute(first + day * width + step * ((++made * 97) % Math.min(359, width / step)));
      return { time, suffix: type === "date" ? String(made) : "" };
    },
  };
}

export type Calendar = ReturnType<typeof createCalendar>;
