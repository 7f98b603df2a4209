import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { literal, type Sql, sql } from "../sql/fragment.ts";
import { typed } from "../sql/functions.ts";
import { withSteps } from "../sql/query.ts";
import { describeRange } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { overlaps } from "../values/spans.ts";
import { restoreConflicts } from "./conflicts.ts";
import type { Definition } from "./definition.ts";
import { record } from "./ledger.ts";
import { logRun } from "./log.ts";
import { executeAll } from "./objects.ts";
import type { ArchiveState } from "./state.ts";
import { stateOf } from "./state.ts";
import { asTexts, type Fact } from "./statements/ledger.ts";
import { newRunner } from "./statements/log.ts";
import { doneDraft, fenceStep } from "./statements/merge.ts";
import { literally } from "./statements/plan.ts";
import { standingSteps } from "./statements/progress.ts";
import { subjectOf } from "./statements/subject.ts";
import { amongWriters } from "./writer.ts";

/** What an edit's MERGE is given. It must do nothing unless the relation `once` has a row, or when it is repeated. */
export interface Editing {
  once: Sql;
  run: Sql;
  mark: Sql;
  state: ArchiveState;
}

export interface Edit {
  /** For the log's `detail`. */
  purpose: string;
  /** Where it removes rows, if it does. It is refused if some of that has been sealed. */
  range?: OpenRange;
  /** What the ledger is to say before any row changes. */
  prepare?: (state: ArchiveState) => Promise<{ state: ArchiveState; facts?: Fact[] }>;
  merges: readonly ((editing: Editing) => Sql)[];
}

/**
 * The state in which to change rows outside a refresh. That can lower the greatest mark, so the cursor is set down
 * first. The tally is left open, unless it is off already: a change from outside must still show afterwards.
 */
export async function beforeEdit(project: Project, state: ArchiveState) {
  const subject = subjectOf(project.config.lakehouse, state.definition);
  const columns = { applied_to: "BIGINT", rows_now: "BIGINT", run_now: "BIGINT", is_as_left: "BOOLEAN" } as const;
  const statement = withSteps(standingSteps(subject), sql`SELECT ${asTexts(columns)} FROM standing`);
  const [found = {}] = await (await project.lakehouse()).query(statement, project);
  const run = String(Math.max(Number(state.progress.run), Number(found.run_now)) + 1);
  const progress = { ...state.progress, run, ...(found.is_as_left === "true" && { rows_after: null }) };
  return { state: { ...state, lowestCursor: String(found.applied_to), progress }, rows: String(found.rows_now) };
}

/** Changes rows in a run of their own, so that the log has it and no refresh takes it for a change from outside. */
export async function editArchive(
  project: Project,
  definition: Definition,
  { purpose, range, prepare, merges }: Edit,
): Promise<ArchiveState> {
  const { table } = definition;
  const subject = subjectOf(project.config.lakehouse, definition);
  await restoreConflicts(project, table);
  return amongWriters(project, table, async () => {
    const { state: found, rows } = await beforeEdit(project, await stateOf(project, definition));
    if (range && found.sealing?.ranges.some((sealed) => overlaps(sealed, range))) {
      const message = `${describeRange(range)} has been sealed meanwhile, so nothing is removed from it.`;
      throw new ColdtierError({
        code: "REMOVALS",
        kind: "check",
        table,
        message,
        hint: "Run it again for a new plan.",
      });
    }
    const prepared = (await prepare?.(found)) ?? { state: found };
    const state = await record(project, prepared.state, prepared.facts);
    const { progress, base, lowestCursor } = state;
    const given = literally({
      ...progress,
      base,
      entry: String(state.entry),
      logged: "0",
      last_run: String(Number(progress.run) - 1),
      started_at: new Date().toISOString(),
      applied_to: lowestCursor,
      read_to: progress.reached,
      events_read: "0",
      rows_before: rows,
    });
    const once = sql`(${withSteps([fenceStep(subject, given)], sql`SELECT 1 AS _coldtier_once FROM moved WHERE _coldtier_news = 0`)}) AS once`;
    const mark = literal(BigInt(base) + BigInt(lowestCursor));
    await executeAll(
      project,
      merges.map((merge) => merge({ once, run: given.value("run"), mark, state })),
    );

    const runner = newRunner("edit");
    const draft = doneDraft(subject, given, runner);
    const offTally = progress.rows_after !== null && {
      rows_after: sql`rows_now + ${literal(BigInt(progress.rows_after) - BigInt(rows))}`,
      top_mark: typed(progress.top_mark, "BIGINT"),
    };
    const values = {
      ...draft.values,
      detail: literal(purpose),
      recomputes: literal(Boolean(state.recomputes)),
      ...offTally,
    };
    await logRun(project, subject, runner, { ...draft, values });
    return stateOf(project, definition);
  });
}
