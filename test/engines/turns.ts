import { createHash } from "node:crypto";

export const TURNS = 16;

/** The README's loop, and the quick tests that need a real Postgres but no Spark. */
const ALWAYS = /^real test\/real\/(readme|health\/|reheat\/(?!job|faults|cli)|jobs\/(?!sql-files))/;

/** Whether a test runs in this turn, by its project and file and its place there. Neighbours fall in different turns. */
export function isDue(turn: number, file: string, place: number) {
  const first = createHash("sha256").update(file).digest().readUInt16BE();
  return ALWAYS.test(file) || (first + place) % TURNS === turn;
}
