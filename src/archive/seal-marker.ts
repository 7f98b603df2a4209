import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { without } from "../values/spans.ts";
import { outputsOf } from "./definition.ts";
import type { ArchiveState } from "./state.ts";
import { setProperties } from "./statements/labels.ts";
import type { SealedRange } from "./statements/sealed.ts";
import { parseRanges, rangesText } from "./statements/sealed.ts";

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

/** The parts of `marked` in which the log seals less than the archive says. */
export const unlogged = (marked: readonly SealedRange[], logged: readonly SealedRange[] = []) =>
  marked.flatMap((range) =>
    without(
      [range],
      logged.filter(({ run }) => run >= range.run),
    ),
  );

/** Call it once the log has the ranges. */
export async function writeMarker(project: Project, { definition: { table }, sealing }: ArchiveState): Promise<void> {
  if (!sealing) return;
  const present = await readProperties(project, table);
  const marked = parseRanges(present[PROPERTY]);
  // Another pass may have sealed more since.
  if (unlogged(sealing.ranges, marked).length === 0) return;
  const statement = setProperties(archiveOf(project, table), present, { [PROPERTY]: rangesText(sealing.ranges) });
  await (await project.lakehouse()).query(statement, project);
}
