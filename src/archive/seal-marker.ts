import type { Project } from "../project.ts";
import type { Range } from "../time.ts";
import { without } from "../values/spans.ts";
import { readProperties, writeProperties } from "./properties.ts";
import type { ArchiveState, SealedRange, Sealing } from "./state.ts";
import type { Properties } from "./statements/labels.ts";
import { amongWriters } from "./writer.ts";

// The archive carries a copy of its sealed ranges, so that a ledger which has lost them cannot pass for one without any.
// It lists `from/to/run` and `from/to/expired`, and never has a range that the ledger lacks.

const PROPERTY = "coldtier.sealed";

export type RuledRanges = Pick<Sealing, "ranges" | "expired">;

export function rangesText({ ranges, expired = [] }: RuledRanges): string {
  return [
    ...without(ranges, expired).map(({ from, to, run }) => `${from}/${to}/${run}`),
    ...expired.map(({ from, to }) => `${from}/${to}/expired`),
  ].join(",");
}

/** An expired range has no rows, and so counts as sealed at run 0. */
export function markerIn(properties: Properties): { ranges: SealedRange[]; expired: Range[] } {
  const items = (properties[PROPERTY] ? properties[PROPERTY].split(",") : []).map((item) => item.split("/"));
  return {
    ranges: items.map(([from = "", to = "", rule]) => ({ from, to, run: rule === "expired" ? 0 : Number(rule) })),
    expired: items.flatMap(([from = "", to = "", rule]) => (rule === "expired" ? { from, to } : [])),
  };
}

/** The sealed ranges that the archive tells of, and the ledger does not. */
export const unlogged = (marked: RuledRanges, logged: RuledRanges | undefined) =>
  marked.ranges.flatMap((range) => without([range], logged?.ranges.filter(({ run }) => run >= range.run) ?? []));

export const isLogged = (marked: RuledRanges, logged: RuledRanges | undefined) => unlogged(marked, logged).length === 0;

/** Call it after the ledger has gained a range, and before it loses one. It fails any MERGE that is under way. */
export async function writeMarker(project: Project, { definition: { table }, sealing }: ArchiveState): Promise<void> {
  const text = sealing && rangesText(sealing);
  if (text === undefined || text === (await readProperties(project, table))[PROPERTY]) return;
  await amongWriters(project, table, () => writeProperties(project, table, { [PROPERTY]: text }));
}
