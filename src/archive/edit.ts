import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { literal, type Sql, sql } from "../sql/fragment.ts";
import { describeRange } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { overlaps } from "../values/spans.ts";
import { restoreConflicts } from "./conflicts.ts";
import type { Definition } from "./definition.ts";
import { finishRun } from "./run.ts";
import { type ArchiveState, isRevisionOf, readState } from "./state.ts";
import { editDoneDraft, editStartDraft } from "./statements/edit-run.ts";
import { TALLY } from "./statements/log.ts";
import { beginningOf } from "./statements/subject.ts";
import { stepsOf } from "./steps.ts";
import { stopError } from "./stops.ts";
import { readTally } from "./tally.ts";
import { upgraded } from "./upgrade.ts";
import { amongWriters, writeArchive } from "./writer.ts";

export interface Edit {
  /** For the log's `detail`. */
  purpose: string;
  /** Where it removes rows, if it does. It is refused if some of that has been sealed. */
  range?: OpenRange;
  /** Logs the rules that the edit needs. No other writer comes between that and the edit's run. */
  prepare?: (state: ArchiveState) => Promise<ArchiveState>;
  /** The next refresh recomputes every row. */
  recomputes?: boolean;
  /** MERGEs. Each must do nothing when repeated, or unless its run `stands`. */
  merges: readonly ((stands: Sql, run: number) => Sql)[];
}

/** Changes rows in a run of their own, so that the log has it and no refresh takes it for a change from outside. */
export async function editArchive(
  project: Project,
  definition: Definition,
  { purpose, range, prepare, recomputes, merges }: Edit,
): Promise<void> {
  const { table } = definition;
  const stop = (reason: string) => stopError(project, table, { reason, detail: null });
  await restoreConflicts(project, table);
  await amongWriters(project, table, async () => {
    const settled = await settledState(project, definition);
    const state = (await prepare?.(settled)) ?? settled;
    if (range && state.sealing?.ranges.some((sealed) => overlaps(sealed, range))) {
      const message = `${describeRange(range)} has been sealed meanwhile, so nothing is removed from it.`;
      throw new ColdtierError({
        code: "REMOVALS",
        kind: "check",
        table,
        message,
        hint: "Run it again for a new plan.",
      });
    }
    // A change from outside that no refresh has seen yet must still show afterwards.
    const found = await readTally(project, state);
    const left = state.entry[TALLY] ?? found;
    const rowsIn = (tally: string) => String(tally.split("/")[0]);
    const { runner, subject, append } = await stepsOf(project, state, { runner: "edit" });
    const from = recomputes ? { ...state.entry, applied_to: beginningOf(definition) } : state.entry;
    const start = await append(editStartDraft(from, { runner, purpose, rows: rowsIn(left) }));
    if (!start) throw stop("OVERTAKEN");
    for (const merge of merges)
      await writeArchive(
        project,
        { definition, entry: start },
        { merge: (stands) => merge(stands, Number(start.run)) },
      );
    const tally = left === found ? sql`tally` : literal(left);
    const done = await append(editDoneDraft(subject, start, { rows: rowsIn(found), tally }));
    if (done.outcome !== "done") throw stop("OVERTAKEN");
  });
}

/** The archive's state once no run is unfinished. Call it `amongWriters`. */
export async function settledState(project: Project, definition: Definition): Promise<ArchiveState> {
  const { table } = definition;
  const stop = (reason: string) => stopError(project, table, { reason, detail: null });
  let state = await readState(project, table);
  if (state.entry.outcome === "started") state = await finishRun(project, state).then(() => readState(project, table));
  if (state.entry.outcome === "started") throw stop("OVERTAKEN");
  if (state.entry.outcome === "migrating" || !isRevisionOf(state.entry, definition)) throw stop("REDEPLOYED");

  return upgraded(project, state);
}
