import type { Problem } from "../errors.ts";
import { count } from "../text.ts";
import { type Line, Styled } from "./terminal.ts";

/** Up to so many tables, all that is said of them fits on a screen. */
export const FEW_TABLES = 4;

const WIDTH = 80;
const MOST_NAMED = 12;

/** The last lines of an output: which of `total` tables need a person. It fits in 80 columns and 15 lines. */
export function summaryOf(total: number, sick: readonly Pick<Problem, "table" | "code">[], next?: string): Line[] {
  const byCode = new Map<string, string[]>();
  for (const { table = "", code } of sick) byCode.set(code, [...(byCode.get(code) ?? []), table]);
  const tables = new Set(sick.map(({ table }) => table)).size;
  if (tables === 0) return [`All ${total} tables are well.`];
  const lines = [...byCode].flatMap(([code, names]) => wrap(`  ${code}:`, names));
  return [
    [new Styled(`${tables} of ${count(total, "table")} ${tables === 1 ? "needs" : "need"} a person:`, "red")],
    ...lines.slice(0, MOST_NAMED),
    ...(lines.length > MOST_NAMED ? ["  and more (see --json)"] : []),
    ...(next ? [next] : []),
  ];
}

function wrap(head: string, names: readonly string[]): string[] {
  const lines = [head];
  for (const [index, name] of names.entries()) {
    const word = ` ${name}${index < names.length - 1 ? "," : ""}`;
    if (index > 0 && `${lines.at(-1)}${word}`.length >= WIDTH) lines.push("   ");
    lines.push(`${lines.pop()}${word}`);
  }
  return lines;
}
