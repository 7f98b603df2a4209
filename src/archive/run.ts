import { settingsOf } from "../config/config.ts";
import { hasCode, type Problem, toProblem } from "../errors.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import type { TableAt } from "../sql/query.ts";
import { withSteps } from "../sql/query.ts";
import { archiveChanged, mendColumns, orArchiveGone } from "./edited.ts";
import { numberImports, renumberCopies } from "./imports.ts";
import { generationsWithin, narrowedTo } from "./inheritance.ts";
import { record } from "./ledger.ts";
import { logRun, trimLog } from "./log.ts";
import { executeAll } from "./objects.ts";
import { checkOutsideChange, recomputingSteps } from "./recompute.ts";
import { passGuard } from "./removals.ts";
import { slicesOf } from "./slices.ts";
import { type ArchiveState, readState, stateOf } from "./state.ts";
import { changeSteps } from "./statements/changes.ts";
import { keepSteps, pendingSteps } from "./statements/kinds.ts";
import { type Entry, newRunner } from "./statements/log.ts";
import { doneDraft, type Merging, mergeStatement } from "./statements/merge.ts";
import { literally, type Plan, spanOf } from "./statements/plan.ts";
import { standingSteps } from "./statements/progress.ts";
import { sideSteps } from "./statements/sides.ts";
import { BEGINNING, positionAt, type Subject, subjectOf } from "./statements/subject.ts";
import { surveyQuery } from "./statements/survey.ts";
import { stopError } from "./stops.ts";
import { addTotals, NO_TOTALS, type Totals } from "./totals.ts";
import { amongWriters } from "./writer.ts";

/** What to do with the rows that pending transactions remove. `both` keeps those that can be kept. Without one, the guard decides. */
export type Removals = "allow" | "keep" | "both";

export interface RunOptions {
  full?: boolean | undefined;
  removals?: Removals | undefined;
  /** Bring back the rows that this run removed. */
  recover?: number | undefined;
  /** Read this version of the history, to drain it. Its unreadable events stay behind. */
  source?: TableAt | undefined;
  /** For `deploy-views`: log nothing if there is nothing to do. */
  quiet?: boolean | undefined;
  /** Stop and warn where the run would, and write nothing. */
  dryRun?: boolean | undefined;
}

/** One attempt at a run of the CLI. */
export interface Attempt {
  project: Project;
  subject: Subject;
  state: ArchiveState;
  plan: Plan;
  options: RunOptions;
  warn(...sentences: (string | false | null | undefined)[]): void;
}

/** Applies the history's events to the archive. A dry run counts only the events. */
export async function catchUp(project: Project, deployed: ArchiveState, options: RunOptions = {}): Promise<Totals> {
  const { definition } = deployed;
  const { table } = definition;
  const subject = subjectOf(project.config.lakehouse, definition, options.source ?? { table: deployed.history });
  if (deployed.isLong && !options.dryRun) await trimLog(project, subject);
  // A retry gives no warning twice.
  const said = new Set<string>();
  const warn: Attempt["warn"] = (...sentences) => {
    const message = sentences.filter(Boolean).join(" ").trim();
    if (!said.has(message)) project.notify({ kind: "warning", table, message });
    said.add(message);
  };
  const attempts = (asked: RunOptions) =>
    amongWriters(project, table, async (number) => {
      const state =
        number === 1 && asked === options ? deployed : { ...(await stateOf(project, definition)), definition };
      return runOnce(await surveyed({ project, subject, state, options: asked, warn }));
    });
  try {
    return await attempts(options);
  } catch (error) {
    // A drain is the last chance to have missing rows back from its history.
    if (!hasCode(error, "ARCHIVE_CHANGED") || options.dryRun || !(options.full || options.source)) throw error;
    if (!(await mendColumns(project, await readState(project, table)))) throw error;
    return attempts({ ...options, full: true });
  }
}

/** Throws where the job's survey would stop, but for what only the CLI can do. */
async function surveyed(
  attempt: Omit<Attempt, "plan">,
  after = String(attempt.state.progress.reached),
): Promise<Attempt> {
  const { project, subject, state, options, warn } = attempt;
  const { definition } = subject;
  const statement = surveyQuery(subject, settingsOf(project.config, definition), {
    after,
    origin: state.progress.origin,
  });
  const [plan] = (await (await project.lakehouse()).query(statement, project).catch(async (error) => {
    throw await orArchiveGone(project, state, error);
  })) as Plan[];
  if (!plan) throw stopError(project, definition.table, { reason: "LOG_DAMAGED", detail: null });
  if (Number(plan.entry) !== state.entry || Number(plan.logged) !== state.logged)
    return surveyed({ ...attempt, state: { ...(await stateOf(project, definition)), definition } });
  if (BigInt(String(plan.read_from)) < BigInt(after)) return surveyed(attempt, String(plan.read_from));

  const { reason, detail } = plan;
  if (reason === "ARCHIVE_CHANGED") throw await archiveChanged(project, state, String(detail));
  if (reason === "UNREADABLE_EVENT") {
    const oddity = await describeUnreadable(project, subject, after);
    if (!options.source) throw stopError(project, definition.table, { reason, detail: oddity });
    warn(oddity, "That history is being left, so such events stay behind, and all the others are applied.");
  } else if (reason && reason !== "BEYOND_THE_JOB")
    throw stopError(project, definition.table, { reason, detail: null });
  if (plan.has_imports !== "true" || options.dryRun) return { ...attempt, plan };
  return surveyed({ ...attempt, state: { ...(await numberImports(project, definition)), definition } });
}

async function describeUnreadable(project: Project, subject: Subject, after: string): Promise<string> {
  const { history, event } = subject;
  const statement = sql`SELECT coalesce(${event.change}, 'NULL') AS change FROM ${history} WHERE ${event.position} > ${positionAt(subject, after)} AND ${subject.event.sign} = 0 LIMIT 1`;
  const [odd] = await (await project.lakehouse()).query(statement, project);
  return `The history has an event with ${odd ? `the unknown change type ${odd.change}` : "no position or no transaction id"}.`;
}

async function runOnce(found: Attempt): Promise<Totals> {
  const { project, options } = found;
  const isDue = ({ plan, state }: Attempt) => Boolean(options.full || state.recomputes || plan.is_late === "true");
  if (found.plan.is_doubtful === "true")
    await checkOutsideChange(found, { audits: !isDue(found) && !(options.dryRun && options.source) });
  const { attempt, keeps } = await passGuard(found);
  const { plan } = attempt;
  if (options.dryRun) return { ...NO_TOTALS, eventsRead: Number(isDue(attempt) ? plan.events_seen : plan.events_read) };
  if (isDue(attempt)) return recompute(attempt);
  if (plan.events_read === "0" && plan.is_doubtful !== "true" && options.quiet) return NO_TOTALS;

  let totals = NO_TOTALS;
  let last: Entry | undefined;
  const slices = keeps ? [plan] : await slicesOf(attempt);
  for (const slice of slices) {
    const follows = last && {
      logged: last.entry,
      last_run: last.run,
      run: String(Number(last.run) + 1),
      rows_before: last.rows_after,
    };
    const own = { ...attempt, plan: { ...slice, ...follows } };
    last = await commit(own, slice.applied_to === slice.read_to ? undefined : await pendingChanges(own, keeps));
    totals = addTotals(totals, totalsOf(last));
    const progress = { kind: "progress", label: attempt.subject.definition.table, unit: "events" } as const;
    if (slices.length > 1) project.notify({ ...progress, done: totals.eventsRead, total: Number(plan.events_read) });
  }
  return totals;
}

async function pendingChanges({ project, subject: whole, plan }: Attempt, keeps: boolean): Promise<Merging> {
  const span = spanOf(whole, literally(plan));
  const generations = await generationsWithin(project, whole, span.isNear());
  const onlyAdds = generations.length === 0;
  const subject = {
    ...narrowedTo(whole, generations),
    ...(onlyAdds && { archive: sql`(SELECT * FROM ${whole.archive} LIMIT 0)` }),
  };
  const steps = [
    ...(keeps ? keepSteps(subject, BEGINNING) : []),
    ...pendingSteps(subject, span, keeps ? sql`with_keeps` : subject.history),
    ...sideSteps(subject, span, { keeps }),
    ...changeSteps(subject, Infinity),
  ];
  return { steps, onlyAdds };
}

/** The ledger says first that it is due, which fences other runs, and leaves it to the next one after a kill. */
async function recompute({ project, subject, state: found, plan: surveyed, ...rest }: Attempt): Promise<Totals> {
  const state = await record(project, { ...found, recomputes: found.recomputes || "begun" });
  const plan = { ...surveyed, entry: String(state.entry), logged: "0" };
  await renumberCopies(project, state);
  const span = spanOf(subject, literally(plan, { anywhere: true }));
  const steps = await recomputingSteps(project, subject, state, span);
  const done = await commit({ ...rest, project, subject, state, plan }, { steps, isWhole: true });
  return { ...totalsOf(done), eventsRead: Number(plan.events_seen) };
}

/** The job's last two statements. */
async function commit({ project, subject, plan }: Attempt, merging: Merging | undefined): Promise<Entry> {
  const given = literally({ ...plan, is_doubtful: "false" }, { anywhere: Boolean(merging?.isWhole) });
  if (merging) await executeAll(project, [mergeStatement(subject, given, merging)]);
  const runner = newRunner();
  return logRun(project, subject, runner, doneDraft(subject, given, runner));
}

const totalsOf = (done: Entry): Totals => ({
  eventsRead: Number(done.events_read),
  rowsAdded: Number(done.rows_added),
  rowsRemoved: Number(done.rows_removed),
});

/** Why the next refresh will stop, if that is because the archive was changed from outside. It only reads. */
export async function findOutsideChange(project: Project, state: ArchiveState): Promise<Problem | undefined> {
  const subject = subjectOf(project.config.lakehouse, state.definition);
  const doubt = withSteps(
    standingSteps(subject),
    sql`SELECT 1 AS doubt FROM standing WHERE is_doubtful OR NOT is_as_left`,
  );
  if (state.isMigrating || (await (await project.lakehouse()).query(doubt, project)).length === 0) return undefined;
  try {
    await catchUp({ ...project, notify() {} }, state, { removals: "allow", dryRun: true });
  } catch (error) {
    if (hasCode(error, "ARCHIVE_CHANGED", "LOG_DAMAGED")) return toProblem(error);
    if (!hasCode(error, "UNREADABLE_EVENT")) throw error;
  }
  return undefined;
}
