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

/** How many items come before the first of which `isPast` is true. It must be true of all after that. */
function countBefore<T>(items: readonly T[], isPast: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(items[middle] as T)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** For many questions about many ranges: those of them that overlap another, oldest first. */
export function overlapping<T extends OpenRange>(ranges: readonly T[]): (other: OpenRange) => T[] {
  const spans = inOrder(ranges.map((range) => ({ from: range.from ?? "", to: range.to ?? "~", range })));
  const reaches: string[] = [];
  for (const { to } of spans) reaches.push([to, reaches.at(-1) ?? ""].sort()[1] as string);
  return (other) => {
    const first = countBefore(reaches, (end) => end > (other.from ?? ""));
    const end = countBefore(spans, ({ from }) => from >= (other.to ?? "~"));
    return spans.slice(first, end).flatMap(({ range }) => (overlaps(range, other) ? [range] : []));
  };
}

/** Each range in pieces, none of which has an end of `others` within it. */
export function cutAt<T extends OpenRange>(ranges: readonly T[], others: readonly OpenRange[]): T[] {
  const edges = [...new Set(others.flatMap(({ from, to }) => [from ?? [], to ?? []].flat()))].sort();
  return ranges.flatMap((range) => {
    const inner = edges.slice(
      countBefore(edges, (edge) => edge > (range.from ?? "")),
      countBefore(edges, (edge) => edge >= (range.to ?? "~")),
    );
    if (inner.length === 0) return range;
    return [range.from, ...inner].map((from, index) => ({ ...range, from, to: inner[index] ?? range.to }));
  });
}

export function without<T extends OpenRange>(ranges: readonly T[], others: readonly OpenRange[]): T[] {
  const among = overlapping(others);
  return cutAt(ranges, others).filter((piece) => among(piece).length === 0);
}

export function inside<T extends OpenRange>(ranges: readonly T[], others: readonly OpenRange[]): T[] {
  const among = overlapping(others);
  return cutAt(ranges, others).filter((piece) => among(piece).length > 0);
}
