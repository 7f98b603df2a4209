import { type ColdtierError, hasCode, messageOf, toProblem } from "../errors.ts";
import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { applyRun } from "./apply.ts";
import { outputsOf } from "./definition.ts";
import { archiveChanged, mendColumns, orArchiveGone } from "./edited.ts";
import { recordKeep } from "./keep.ts";
import { announceKeep, checkRecoverable, planAskedKeep, removalsRefused } from "./removals.ts";
import { type ArchiveState, isOutdated, readState } from "./state.ts";
import { knownBasis } from "./statements/basis.ts";
import { doneDraft, idleDraft, reportedDoneDraft } from "./statements/done.ts";
import { AUDIT_TO, appendStatement, type Entry, newRunner, TALLY } from "./statements/log.ts";
import { LACKS } from "./statements/start.ts";
import { beginningOf } from "./statements/subject.ts";
import { trimRunsStatement } from "./statements/trim.ts";
import { type RunOptions, type Steps, stepsOf } from "./steps.ts";
import { stopError } from "./stops.ts";
import { trimLog } from "./trim.ts";
import { upgraded } from "./upgrade.ts";
import { warnOf } from "./warnings.ts";
import { amongWriters } from "./writer.ts";

export interface Totals {
  eventsRead: number;
  rowsAdded: number;
  rowsRemoved: number;
}

export const NO_TOTALS: Totals = { eventsRead: 0, rowsAdded: 0, rowsRemoved: 0 };

export function addTotals(a: Totals, b: Totals): Totals {
  return {
    eventsRead: a.eventsRead + b.eventsRead,
    rowsAdded: a.rowsAdded + b.rowsAdded,
    rowsRemoved: a.rowsRemoved + b.rowsRemoved,
  };
}

/** Applies the history's events to the archive, first finishing any run that was left unfinished. */
export async function catchUp(project: Project, deployed: ArchiveState, options: RunOptions = {}): Promise<Totals> {
  const { table } = deployed.definition;
  try {
    return await runUntilDone(project, deployed, options);
  } catch (error) {
    // A drain is the last chance to have missing rows back from its history.
    if (!hasCode(error, "ARCHIVE_CHANGED") || !(options.full || options.source)) throw error;
    if (!(await mendColumns(project, await readState(project, table)))) throw error;
    return runUntilDone(project, await readState(project, table), { ...options, full: true });
  }
}

async function runUntilDone(project: Project, deployed: ArchiveState, options: RunOptions): Promise<Totals> {
  const { table } = deployed.definition;
  const steps = await stepsOf(project, deployed, options);
  if (options.recover !== undefined) await checkRecoverable(steps, options.recover);
  if (deployed.isLong) await trimLog(project, table, trimRunsStatement(steps.subject));
  let totals = NO_TOTALS;
  const run = async (found: ArchiveState) => {
    const state = await upgraded(project, found);
    const done = await runOnce(project, steps, state, options);
    if (!done) throw stopError(project, table, { reason: "OVERTAKEN", detail: null });
    totals = addTotals(totals, done);
    if (done.resumed || isOutdated(state.entry)) await run(await readState(project, table));
  };
  await amongWriters(project, table, async (attempt) => {
    if (attempt > 1) steps.forgetHot();
    await run(attempt === 1 ? deployed : await readState(project, table));
  });
  return totals;
}

/** Applies the range of the unfinished run in `state`, and no newer event. */
export async function finishRun(project: Project, state: ArchiveState): Promise<void> {
  await runOnce(project, await stepsOf(project, state, {}), state, {});
}

const asksToKeep = ({ removals, recover }: RunOptions) => removals === "keep" || recover !== undefined;

/** Surveys from `entry`, and throws where the run cannot go on. */
async function surveyFrom(project: Project, steps: Steps, state: ArchiveState, entry: Entry): Promise<Entry> {
  const survey = await steps.survey(entry).catch(async (error) => {
    throw await orArchiveGone(project, state, error);
  });
  if (survey.reason) throw await stopped(project, state, survey);
  return survey;
}

/** As if an unfinished run had started nothing, so that its events and the newer ones are taken together. */
const withoutUnfinished = (entry: Entry): Entry =>
  entry.outcome === "started" ? { ...entry, outcome: "done", [TALLY]: null } : entry;

async function stopped(project: Project, state: ArchiveState, entry: Entry): Promise<ColdtierError> {
  return entry.reason === "ARCHIVE_CHANGED"
    ? archiveChanged(project, state, String(entry.detail))
    : stopError(project, state.definition.table, entry);
}

/** What `catchUp` would read. It throws where that would stop, and writes nothing. */
export async function previewCatchUp(project: Project, deployed: ArchiveState, options: RunOptions): Promise<Totals> {
  const steps = await stepsOf(project, deployed, { ...options, full: options.full || Boolean(options.source) });
  if (options.recover !== undefined) await checkRecoverable(steps, options.recover);
  const survey = await surveyFrom(project, steps, deployed, withoutUnfinished(deployed.entry));
  const keep = asksToKeep(options) ? await planAskedKeep(project, steps, deployed, survey, options) : undefined;
  if (keep) await announceKeep(project, steps, keep, options);
  const passes = options.removals === "keep" && Boolean(keep?.rows);
  const start = await steps.preview(await steps.start(survey, passes || undefined));
  if (start.reason === "REMOVALS") throw await removalsRefused(project, steps, survey, start, false);
  if (start.reason && start.reason !== "OVERTAKEN") throw await stopped(project, deployed, start);
  if (!passes) await warnOf(project, deployed, { ...start, run: null }, options);
  return { ...NO_TOTALS, eventsRead: Number(start.events_read) };
}

/** The run's survey, once what is to be kept of its range has been logged. */
async function surveyAndKeep(project: Project, steps: Steps, state: ArchiveState, options: RunOptions) {
  if (!asksToKeep(options)) return surveyFrom(project, steps, state, state.entry);
  const survey = await surveyFrom(project, steps, state, withoutUnfinished(state.entry));
  const keep = await planAskedKeep(project, steps, state, survey, options);
  const isUnfinished = state.entry.outcome === "started";
  if (keep.rows === 0 && isUnfinished) return surveyFrom(project, steps, state, state.entry);
  const kept = keep.rows > 0 ? (await recordKeep(project, state, keep)).entry : undefined;
  await announceKeep(project, steps, keep, options);
  if (!kept) return survey;

  const beginning = beginningOf(state.definition);
  const recomputes = kept.applied_to === beginning && { applied_to: beginning, [AUDIT_TO]: beginning };
  return {
    ...survey,
    format: kept.format,
    revision: kept.revision,
    keeps: kept.keeps,
    follows: kept.entry,
    ...recomputes,
  };
}

/** Undefined if another run came in between. */
async function runOnce(project: Project, steps: Steps, state: ArchiveState, options: RunOptions) {
  const { subject } = steps;
  const survey = await surveyAndKeep(project, steps, state, options);
  const resumed = survey.resumed === "true";
  if (survey.applied_to === survey.read_to && survey.late === "false" && !resumed && !survey.detail) {
    if (!options.quiet) await steps.write(idleDraft(subject, knownBasis(survey), state.entry[TALLY]));
    return { ...NO_TOTALS, resumed };
  }

  const start = await steps.append(await steps.start(survey));
  if (start.reason === "REMOVALS")
    throw await removalsRefused(project, steps, survey, start, options.removals === "keep");
  if (start.outcome !== "started") throw await stopped(project, state, start);
  await warnOf(project, state, start, options);
  const rows = await finish(steps, start, await applyRun(project, steps, start));
  return rows && { eventsRead: Number(start.events_read), ...rows, resumed };
}

/** Logs the run as done, and returns its counts. Undefined if another runner has finished it, or begun a later one. */
async function finish(steps: Steps, start: Entry, merged: Row | undefined) {
  const basis = knownBasis(start);
  // Delta says what a MERGE did, which spares counting the archive. DuckDB does not.
  if (start.resumed === "false" && merged?.num_inserted_rows && merged.num_deleted_rows) {
    const rows = { rowsAdded: Number(merged.num_inserted_rows), rowsRemoved: Number(merged.num_deleted_rows) };
    try {
      await steps.write(reportedDoneDraft(steps.subject, basis, rows));
      return rows;
    } catch (error) {
      if (!hasCode(error, "LAKEHOUSE_FAILED")) throw error;
    }
  }
  const done = await steps.append(doneDraft(steps.subject, basis));
  if (done.outcome !== "done") return undefined;
  return { rowsAdded: Number(done.rows_added), rowsRemoved: Number(done.rows_removed) };
}

/** Logs a run that an error ended. It is only a record, so failing to write it must not hide the error itself. */
export async function logEnd(project: Project, table: string, error: unknown): Promise<void> {
  // The statement that starts a run logs these itself.
  if (hasCode(error, "REMOVALS", "UNREADABLE_EVENT") || messageOf(error).startsWith(LACKS)) return;
  const log = qualified(outputsOf(project.config.lakehouse, table).log);
  const { code, kind, message } = toProblem(error);
  const values = {
    run: sql`head.next_run`,
    runner: literal(newRunner()),
    outcome: literal(kind === "check" ? "stopped" : "failed"),
    started_at: sql`now()`,
    reason: literal(code),
    detail: literal(message),
  };
  const lakehouse = await project.lakehouse();
  await lakehouse.query(appendStatement(log, { steps: [], values, from: sql`FROM head` }), project).catch(() => {});
}
