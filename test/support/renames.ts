import { reading } from "./archive.ts";
import type { Columns, Values } from "./history.ts";

export const texts = (...names: string[]): Columns => ({
  time: "TIMESTAMP",
  ...Object.fromEntries(names.map((name) => [name, "STRING"])),
});
export const COLD = [reading(1)[0], "cold a", "cold b"];
export const HOT = [reading(2)[0], "hot a", "hot b"];

/** From the columns a and b: what is declared, the new columns, and the values that the snapshot adds. */
export const RENAMES: [string, Record<string, string>, Columns, Values][] = [
  ["one column", { a: "x" }, texts("x", "b"), []],
  ["a swap", { a: "b", b: "a" }, texts("b", "a"), []],
  ["a chain", { a: "b", b: "c" }, texts("b", "c"), []],
  ["twice in a row", { a: "x", x: "y" }, texts("y", "b"), []],
  ["the old name added again", { a: "x" }, texts("x", "b", "a"), ["new"]],
  ["letter case", { a: "A" }, texts("A", "b"), []],
  ["every column", { time: "at", a: "x", b: "y" }, { at: "TIMESTAMP", x: "STRING", y: "STRING" }, []],
];
