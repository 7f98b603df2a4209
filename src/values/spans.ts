import type { Range } from "../time.ts";
import type { OpenRange } from "./ranges.ts";

// Sets of time, as lists of half-open ranges. Their ends are ISO times with six decimals, which sort as text.

export const isBounded = <T extends OpenRange>(range: T): range is T & Range =>
  range.from !== null && range.to !== null;

export const overlaps = (a: OpenRange, b: OpenRange) =>
  (a.from ?? "") < (b.to ?? "~") && (b.from ?? "") < (a.to ?? "~");

export const covers = (outer: OpenRange, inner: OpenRange) =>
  (outer.from ?? "") <= (inner.from ?? "") && (outer.to ?? "~") >= (inner.to ?? "~");

export const inOrder = <T extends Range>(ranges: readonly T[]) =>
  ranges.toSorted((a, b) => Number(a.from > b.from) - Number(a.from < b.from));

/** Oldest first, with neighbours that are `alike` as one. */
export function joined<T extends Range>(ranges: readonly T[], alike: (a: T, b: T) => boolean = () => true): T[] {
  const result: T[] = [];
  for (const range of inOrder(ranges)) {
    const last = result.at(-1);
    if (!last || last.to < range.from || !alike(last, range)) result.push({ ...range });
    else if (last.to < range.to) last.to = range.to;
  }
  return result;
}

/** Each range in pieces, none of which has an end of `others` within it. */
export function cutAt<T extends OpenRange>(ranges: readonly T[], others: readonly OpenRange[]): T[] {
  const edges = [...new Set(others.flatMap(({ from, to }) => [from ?? [], to ?? []].flat()))].sort();
  return ranges.flatMap((range) => {
    const inner = edges.filter((edge) => edge > (range.from ?? "") && edge < (range.to ?? "~"));
    if (inner.length === 0) return range;
    return [range.from, ...inner].map((from, index) => ({ ...range, from, to: inner[index] ?? range.to }));
  });
}

export const without = <T extends OpenRange>(ranges: readonly T[], others: readonly OpenRange[]) =>
  cutAt(ranges, others).filter((piece) => !others.some((other) => overlaps(piece, other)));

export const inside = <T extends OpenRange>(ranges: readonly T[], others: readonly OpenRange[]) =>
  cutAt(ranges, others).filter((piece) => others.some((other) => overlaps(piece, other)));
