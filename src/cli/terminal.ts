import { styleText } from "node:util";
import { redact } from "../secrets.ts";

type Style = Parameters<typeof styleText>[0];

/** Text that is safe to print, and may carry our own colours. */
export class Styled {
  constructor(
    readonly text: string,
    readonly style: Style,
  ) {}
}

/** A line of output: plain strings are users' text or ours, and are made harmless either way. */
export type Line = string | readonly (string | Styled)[];

/** Shows control characters, such as terminal escapes, rather than sending them. Line breaks stay. */
export function harmless(text: string): string {
  return redact(text).replace(/[^\P{Cc}\n]|[\u202a-\u202e\u2066-\u2069]/gu, escapeCharacter);
}

const escapeCharacter = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

export function print(stream: NodeJS.WriteStream, lines: readonly Line[]): void {
  const colours = stream.isTTY && stream.hasColors();
  const paint = (part: string | Styled) => {
    if (typeof part === "string") return harmless(part);
    return colours ? styleText(part.style, harmless(part.text)) : harmless(part.text);
  };
  stream.write(lines.map((line) => `${(typeof line === "string" ? [line] : line).map(paint).join("")}\n`).join(""));
}

export function jsonOf(value: unknown, indent?: number): string {
  const json = JSON.stringify(value, (_, each) => (typeof each === "string" ? redact(each) : each), indent);
  return json.replace(/[\u007f-\u009f\u2028\u2029]/g, escapeCharacter);
}

export function printJson(value: unknown): void {
  process.stdout.write(`${jsonOf(value, 2)}\n`);
}

/** Rows in aligned columns under a header. Numbers are set to the right. */
export function table(header: readonly string[], rows: readonly (readonly (string | number)[])[]): string[] {
  const cells = [header, ...rows].map((row) => row.map((cell) => cell.toLocaleString("en-US")));
  const widths = header.map((_, column) => Math.max(...cells.map((row) => row[column]?.length ?? 0)));
  const numeric = header.map((_, column) => rows.some((row) => typeof row[column] === "number"));
  return cells.map((row) =>
    row
      .map((cell, column) => (numeric[column] ? cell.padStart(widths[column] ?? 0) : cell.padEnd(widths[column] ?? 0)))
      .join("  ")
      .trimEnd(),
  );
}
