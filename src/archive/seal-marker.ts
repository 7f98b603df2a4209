import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { inside, without } from "../values/spans.ts";
import { outputsOf } from "./definition.ts";
import type { ArchiveState } from "./state.ts";
import { setProperties } from "./statements/labels.ts";
import { parseRanges, type RuledRanges, rangesText, type SealedRange } from "./statements/sealed.ts";

// The archive carries a copy of its sealed ranges, so that a log which has lost them cannot pass for one without any.

const PROPERTY = "coldtier.sealed";

const archiveOf = (project: Project, table: string) => outputsOf(project.config.lakehouse, table.toLowerCase()).archive;

async function readProperties(project: Project, table: string): Promise<Record<string, string>> {
  return (await project.lakehouse()).properties(archiveOf(project, table)).catch((error) => {
    // An archive that is gone has an error of its own.
    if (hasCode(error, "LAKEHOUSE_NOT_FOUND")) return {};
    throw error;
  });
}

export const readMarker = async (project: Project, table: string) =>
  parseRanges((await readProperties(project, table))[PROPERTY]);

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
  const present = await readProperties(project, table);
  const marked = parseRanges(present[PROPERTY]);
  const text = rangesText(sealing);
  // Another pass may have sealed more since.
  if (isLogged(parseRanges(text), marked) && inside(marked.ranges, sealing.restored ?? []).length === 0) return;
  await (await project.lakehouse()).query(
    setProperties(archiveOf(project, table), present, { [PROPERTY]: text }),
    project,
  );
}
