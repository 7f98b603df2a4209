import type { Project } from "../project.ts";
import { inside, without } from "../values/spans.ts";
import { readProperties, writeProperties } from "./properties.ts";
import type { ArchiveState } from "./state.ts";
import type { Properties } from "./statements/labels.ts";
import { parseRanges, type RuledRanges, rangesText, type SealedRange } from "./statements/sealed.ts";

// The archive carries a copy of its sealed ranges, so that a log which has lost them cannot pass for one without any.

const PROPERTY = "coldtier.sealed";

export const markerIn = (properties: Properties) => parseRanges(properties[PROPERTY]);

export const readMarker = async (project: Project, table: string) => markerIn(await readProperties(project, table));

const lessSealed = (ranges: readonly SealedRange[], others: readonly SealedRange[]) =>
  ranges.flatMap((range) =>
    without(
      [range],
      others.filter(({ run }) => run >= range.run),
    ),
  );

/** What the archive says, and the log does not. A restore lifts a seal in the log first. */
export function unlogged(marked: RuledRanges, { ranges, expired = [], restored = [] }: RuledRanges = { ranges: [] }) {
  return {
    ranges: without(lessSealed(marked.ranges, ranges), restored),
    expired: without(marked.expired ?? [], expired),
  };
}

export function isLogged(marked: RuledRanges, logged: RuledRanges | undefined): boolean {
  const { ranges, expired } = unlogged(marked, logged);
  return ranges.length + expired.length === 0;
}

/** Call it once the log has the ranges. */
export async function writeMarker(project: Project, { definition: { table }, sealing }: ArchiveState): Promise<void> {
  if (!sealing) return;
  const marked = await readMarker(project, table);
  const text = rangesText(sealing);
  // Another pass may have sealed more since.
  if (isLogged(parseRanges(text), marked) && inside(marked.ranges, sealing.restored ?? []).length === 0) return;
  await writeProperties(project, table, { [PROPERTY]: text });
}
