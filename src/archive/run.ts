import { randomBytes } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { ColdtierError, hasCode, messageOf, toProblem } from "../errors.ts";
import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { literal, perEngine, qualified, type Sql, sql } from "../sql/fragment.ts";
import type { TableAt } from "../sql/query.ts";
import { outputsOf } from "./definition.ts";
import { type ArchiveState, readState } from "./state.ts";
import { knownBasis } from "./statements/basis.ts";
import { HISTORY_SHIFTED } from "./statements/continuity.ts";
import { doneDraft, idleDraft, reportedDoneDraft } from "./statements/done.ts";
import { appendStatement, byRunner, type Draft, type Entry, lastEntryQuery, previewQuery } from "./statements/log.ts";
import { mergeStatement } from "./statements/merge.ts";
import { type Removals, startDraft, UNREADABLE } from "./statements/start.ts";
import { subjectOf } from "./statements/subject.ts";
import { surveyDraft } from "./statements/survey.ts";
import { stopError } from "./stops.ts";

export interface RunOptions {
  full?: boolean | undefined;
  removals?: Removals | undefined;
  /** Read this version of the history, to drain it. */
  source?: TableAt | undefined;
  /** Apply the readable events of a history that is being left, and warn of the others. */
  skipUnreadable?: boolean | undefined;
  /** Log nothing if there is nothing to do. */
  quiet?: boolean | undefined;
}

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

const MOST_ATTEMPTS = 12;

/** A run of this many events writes files that each span much of its time range, until OPTIMIZE sorts them. */
const EVENTS_WORTH_CLUSTERING = 1_000_000;

/** Applies the history's events to the archive, first finishing any run that was left unfinished. */
export async function catchUp(project: Project, deployed: ArchiveState, options: RunOptions = {}): Promise<Totals> {
  const { table } = deployed.definition;
  const steps = await stepsOf(project, deployed, options);
  let totals = NO_TOTALS;
  for (let attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
    try {
      const { entry } = attempt === 0 ? deployed : await readState(project, table);
      const done = await runOnce(project, steps, entry, options);
      if (done) totals = addTotals(totals, done);
      if (done && !done.resumed) return totals;
    } catch (error) {
      if (!hasCode(error, "LAKEHOUSE_CONFLICT", "OVERTAKEN") && !messageOf(error).includes(HISTORY_SHIFTED))
        throw error;
      await setTimeout(Math.random() * 250 * (attempt + 1), undefined, { signal: project.signal });
    }
  }
  throw new ColdtierError({
    code: "REFRESH_CONTENDED",
    table,
    message: `Other writers got in the way of ${MOST_ATTEMPTS} attempts to refresh.`,
    hint: "The archive is whole. Run it again when the other refresh has ended.",
  });
}

/** What `catchUp` would read. It throws where that would stop, and writes nothing. */
export async function previewCatchUp(project: Project, deployed: ArchiveState, options: RunOptions): Promise<Totals> {
  const steps = await stepsOf(project, deployed, options);
  // As if an unfinished run had started nothing, so that its events and the newer ones are counted together.
  const survey = await steps.survey({
    ...deployed.entry,
    outcome: deployed.entry.outcome?.replace("started", "done") ?? null,
  });
  const start = survey.reason ? survey : await steps.preview(steps.start(survey));
  if (start.reason && start.reason !== "OVERTAKEN") throw stopError(project, deployed.definition.table, start);
  warnOfRemovals(project, deployed.definition.table, start, options);
  return { ...NO_TOTALS, eventsRead: Number(start.events_read) };
}

type Steps = Awaited<ReturnType<typeof stepsOf>>;

/** Undefined if another run came in between. */
async function runOnce(project: Project, steps: Steps, state: Entry, options: RunOptions) {
  const { subject } = steps;
  const { table } = subject.definition;
  const survey = await steps.survey(state);
  const resumed = survey.resumed === "true";
  if (survey.reason) throw stopError(project, table, survey);
  if (survey.applied_to === survey.read_to && survey.late === "false" && !resumed) {
    if (!options.quiet) await steps.write(idleDraft(knownBasis(survey)));
    return { ...NO_TOTALS, resumed };
  }

  const start = await steps.append(steps.start(survey));
  if (start.outcome !== "started") throw stopError(project, table, start);
  warnOfRemovals(project, table, start, options);
  const [merged] = await steps.execute(mergeStatement(subject, knownBasis(start)));
  const rows = await finish(steps, start, merged);
  if (!rows) return undefined;

  const eventsRead = Number(start.events_read);
  if (eventsRead >= EVENTS_WORTH_CLUSTERING && subject.axis) {
    await steps.execute(perEngine({ databricks: sql`OPTIMIZE ${subject.archive}`, duckdb: sql`CHECKPOINT lake` }));
  }
  return { eventsRead, ...rows, resumed };
}

/** Logs the run as done, and returns its counts. Undefined if another runner has finished it, or begun a later one. */
async function finish(steps: Steps, start: Entry, merged: Row | undefined) {
  const basis = knownBasis(start);
  // Delta says what a MERGE did, which spares counting the archive. DuckDB does not.
  if (start.resumed === "false" && merged?.num_inserted_rows && merged.num_deleted_rows) {
    const rows = { rowsAdded: Number(merged.num_inserted_rows), rowsRemoved: Number(merged.num_deleted_rows) };
    try {
      await steps.write(reportedDoneDraft(basis, rows));
      return rows;
    } catch (error) {
      if (!hasCode(error, "LAKEHOUSE_FAILED")) throw error;
    }
  }
  const done = await steps.append(doneDraft(steps.subject, basis));
  if (done.outcome !== "done") return undefined;
  return { rowsAdded: Number(done.rows_added), rowsRemoved: Number(done.rows_removed) };
}

function warnOfRemovals(project: Project, table: string, { detail }: Entry, { removals }: RunOptions): void {
  if (!detail) return;
  if (detail.startsWith(UNREADABLE)) {
    const message = `${detail} That history is being left, so such events stay behind, and all the others are applied.`;
    project.notify({ kind: "warning", table, message });
    return;
  }
  const outcome = {
    allow: "They leave the archive, as --allow-removals asks.",
    keep: "They stay in the archive, as --keep-removed asks.",
    first: "This is the archive's first refresh, which the guard does not stop: only the history has those rows.",
  }[removals ?? "first"];
  project.notify({ kind: "warning", table, message: `${detail} ${outcome}` });
}

async function stepsOf(project: Project, { definition, history }: ArchiveState, options: RunOptions) {
  const lakehouse = await project.lakehouse();
  const subject = subjectOf(project.config.lakehouse, definition, options.source ?? { table: history });
  const { log } = subject;
  const guard = project.config.tables.get(definition.table) ?? {};
  const runner = newRunner();
  const execute = (statement: Sql) => lakehouse.query(statement, project);
  const write = (draft: Draft) => execute(appendStatement(log, draft));
  const readOne = async (query: Sql) => (await execute(query))[0] as Entry;

  return {
    subject,
    execute,
    survey: (state: Entry) =>
      readOne(previewQuery(log, surveyDraft(subject, knownBasis(state), { ...options, runner }), { usesHead: false })),
    start: (survey: Entry) => startDraft(subject, knownBasis(survey), guard, options),
    preview: (draft: Draft) => readOne(previewQuery(log, draft, { usesHead: true })),
    write,
    /** Returns this run's last entry: the new one, unless the draft's conditions failed. */
    async append(draft: Draft) {
      await write(draft);
      return readOne(lastEntryQuery(log, byRunner(runner)));
    },
  };
}

export const newRunner = () => `cli-${randomBytes(6).toString("hex")}`;

/** Logs a run that an error ended. It is only a record, so failing to write it must not hide the error itself. */
export async function logEnd(project: Project, table: string, error: unknown): Promise<void> {
  // The statement that starts a run logs these itself.
  if (hasCode(error, "REMOVALS", "UNREADABLE_EVENT")) return;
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
