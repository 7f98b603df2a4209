import type { Tier, TimelineRange } from "../health/timeline.ts";
import { type Line, Styled } from "./terminal.ts";

const TIMELINE_WIDTH = 48;

/** In the order in which they win a cell that several share, so that a short gap is never drawn over. */
const TIERS = {
  missing: { mark: "!", label: "missing", style: "red" },
  late: { mark: "*", label: "cold, with late rows in Postgres", style: "yellow" },
  reheated: { mark: "+", label: "re-heated", style: "magenta" },
  dropped: { mark: "?", label: "dropped", style: "yellow" },
  hot: { mark: "#", label: "hot", style: "yellow" },
  cold: { mark: "=", label: "cold", style: "cyan" },
  archived: { mark: "~", label: "archived", style: "cyan" },
  expired: { mark: "x", label: "expired", style: "gray" },
} as const satisfies Record<Tier, object>;

export function timelineLine(ranges: readonly TimelineRange[]): Line {
  const [first = "", last = ""] = [ranges[0]?.from, ranges.at(-1)?.to];
  const start = Date.parse(first);
  const step = Math.max(1, Date.parse(last) - start) / TIMELINE_WIDTH;
  const cells: (Tier | undefined)[] = Array(TIMELINE_WIDTH).fill(undefined);
  for (const tier of (Object.keys(TIERS) as Tier[]).reverse()) {
    for (const range of ranges.filter((each) => each.tier === tier)) {
      const from = Math.min(Math.round((Date.parse(range.from) - start) / step), TIMELINE_WIDTH - 1);
      cells.fill(tier, from, Math.max(from + 1, Math.round((Date.parse(range.to) - start) / step)));
    }
  }
  // Ranges shorter than a cell may have been drawn over. Each still gets one, in order.
  let reached = -1;
  for (const [index, { tier, from }] of ranges.length <= TIMELINE_WIDTH ? ranges.entries() : []) {
    const own = Math.round((Date.parse(from) - start) / step);
    reached = Math.min(Math.max(own, reached + 1), TIMELINE_WIDTH - (ranges.length - index));
    cells[reached] = tier;
  }
  const marks = cells.map((tier) => (tier ? new Styled(TIERS[tier].mark, TIERS[tier].style) : "."));
  return [`  ${first.slice(0, 10)} `, ...marks, ` ${last.slice(0, 10)}`];
}

export function legendOf(ranges: readonly TimelineRange[]): Line[] {
  const drawn = new Set(ranges.map(({ tier }) => tier));
  const legend = (["hot", "cold", "late", "reheated", "missing", "dropped", "archived", "expired"] as const)
    .filter((tier) => drawn.has(tier))
    .flatMap((tier) => [new Styled(TIERS[tier].mark, TIERS[tier].style), ` ${TIERS[tier].label}   `]);
  return drawn.size > 0 ? ["", [...legend, ". no chunk"]] : [];
}
