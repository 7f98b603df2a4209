import type { Place } from "../command.ts";
import { command } from "../command.ts";
import { settingsOf } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { literal, nothing, sql } from "../sql/fragment.ts";
import { typed } from "../sql/functions.ts";
import { all, withSteps } from "../sql/query.ts";
import { count } from "../text.ts";
import { askHotTier, type HotTier } from "./hot.ts";
import { type Keep, planKeep, recordKeep } from "./keep.ts";
import { logStop } from "./log.ts";
import type { Attempt } from "./run.ts";
import { guardSteps, isFirstLoad } from "./statements/guard.ts";
import { archivedSteps, keepSteps, pendingSteps } from "./statements/kinds.ts";
import { asTexts } from "./statements/ledger.ts";
import { type Entry, lastEntryQuery } from "./statements/log.ts";
import { literally, spanOf } from "./statements/plan.ts";
import { BEGINNING } from "./statements/subject.ts";
import { stopError } from "./stops.ts";

// The guard in a run of the CLI, and a person's answers to it.

/** The job's own guard. It reads nothing if no transaction may remove a row. */
async function weigh({ project, subject, state, plan, options }: Attempt, keeps: boolean): Promise<Row> {
  const isLate = plan.is_late === "true";
  if (plan.may_remove !== "true" && !isLate) return {};
  const settings = settingsOf(project.config, subject.definition);
  // A deployment or a pass has asked Postgres anyway, and lets an old row go whose chunk is still hot.
  // A database that is being adopted has not made these deletes.
  const asks = options.quiet && !options.source && !(project as Place).isAdopting && settings.retentionSeconds;
  const hot = asks ? await askHotTier(project, state) : undefined;
  const given = literally(plan);
  const span = spanOf(subject, given);
  const steps = [
    ...(keeps ? keepSteps(subject, BEGINNING) : []),
    ...(isLate
      ? archivedSteps(subject, span.entry, sql`SELECT * FROM ${subject.archive}`)
      : pendingSteps(subject, span)),
    ...guardSteps(
      subject,
      span,
      { ...settings, hot: hot?.ranges },
      isFirstLoad(given.value("applied_to"), given.value("rows_before")),
      { keeps, isLate },
    ),
  ];
  const columns = { stops: "BOOLEAN", meets_keep: "BOOLEAN", objection: "STRING" } as const;
  return (
    await (await project.lakehouse()).query(withSteps(steps, sql`SELECT ${asTexts(columns)} FROM guard`), project)
  )[0] as Row;
}

/** Records what is to be kept, and throws if the rest may not go. The attempt `keeps` if some of its deletes are kept. */
export async function passGuard(found: Attempt): Promise<{ attempt: Attempt; keeps: boolean }> {
  const { project, subject, state, options, warn } = found;
  const { removals, recover, dryRun } = options;
  const { table } = subject.definition;
  // Postgres has moved on from a history that is being drained, and its rows may be spelt otherwise by now.
  const askPostgres = async () => (options.source ? undefined : askHotTier(project, state));
  const between = recover === undefined ? undefined : await spanOfRun(found, recover);
  const [keepsAll, allows] = [removals === "keep" || removals === "both", removals === "allow" || removals === "both"];
  const isAsked = keepsAll || between !== undefined;

  let [attempt, verdict] = [found, await weigh(found, false)];
  const keeps = isAsked || verdict.meets_keep === "true";
  if (keeps) {
    const keep = await planKeep(found, { pending: keepsAll ? "all" : "kept", between }, await askPostgres());
    if (!dryRun) attempt = await recordKeep(found, keep);
    if (isAsked) await announceKeep(found, keep);
    verdict = dryRun && keep.rows > 0 ? {} : await weigh(attempt, true);
  }
  if (!verdict.objection) return { attempt, keeps };
  if (verdict.stops === "true" && !allows) {
    const error = await refusal(attempt, verdict.objection, await askPostgres());
    if (!dryRun) await logStop(project, table, error, found.plan.events_read);
    throw error;
  }
  warn(
    verdict.objection,
    allows
      ? "They leave the archive, as --allow-removals asks."
      : "This is the archive's first refresh, which max_removed does not stop: only the history has those rows.",
    !dryRun &&
      !options.source &&
      `While the history has them, ${recoverCommand(project, table, found.plan.run)} brings them back.`,
  );
  return { attempt, keeps };
}

/** The guard's error. It offers a keep only where that would get past it. */
async function refusal(attempt: Attempt, detail: string, hot: HotTier | undefined): Promise<ColdtierError> {
  const { project, subject, options } = attempt;
  const { table } = subject.definition;
  // `refresh` cannot drain.
  const verb = options.quiet ? "deploy-views" : "refresh";
  const error = stopError(project, table, { reason: "REMOVALS", detail }, verb);
  if (!hot || (options.removals !== "keep" && (await planKeep(attempt, { pending: "all" }, hot)).rows > 0))
    return error;
  return new ColdtierError({
    ...error.toJSON(),
    hint:
      "The ChronoTable itself has lost these rows, in chunks that are hot, so they cannot be kept. If that was a mistake, " +
      `first insert them again: the archive still has them. Then run \`${command(project, verb, table, "--keep-removed", "--allow-removals")}\`, which lets these go, and keeps any cold row that is removed meanwhile.`,
  });
}

/** The last run on the present history that may have removed rows, or that one if it may. One from before an erasure may have removed an erased row. */
async function lastRemovingRun({ project, subject, state }: Attempt, run?: number): Promise<Entry | undefined> {
  const which = all(
    sql`outcome = 'done' AND may_remove AND generation = ${literal(subject.definition.generation)}`,
    sql`reached > ${typed(state.erasure?.cursor ?? BEGINNING, "BIGINT")}`,
    run === undefined ? nothing : sql`run = ${literal(run)}`,
  );
  return (await (await project.lakehouse()).query(lastEntryQuery(subject.log, which), project))[0] as Entry | undefined;
}

async function spanOfRun(attempt: Attempt, run: number) {
  const own = Number.isSafeInteger(run) && (await lastRemovingRun(attempt, run));
  if (own) return { from: String(own.read_from), to: String(own.reached) };
  const last = await lastRemovingRun(attempt);
  throw new ColdtierError({
    code: "NOTHING_TO_RECOVER",
    kind: "usage",
    table: attempt.subject.definition.table,
    message: `The refresh log has no run ${run} that applied removals of the present history${attempt.state.erasure?.cursor ? " since the last erasure" : ""}.`,
    hint: last
      ? `The last run that did is ${last.run}. The log's column \`may_remove\` marks them all.`
      : "It has no such run at all.",
  });
}

const recoverCommand = (project: Project, table: string, run: string | null) =>
  `\`${command(project, "refresh", table, "--recover", String(run))}\``;

/** Says what a keep does, or why it does nothing. */
async function announceKeep(attempt: Attempt, keep: Keep): Promise<void> {
  const { project, subject, options, warn } = attempt;
  const rows = count(keep.rows, "row");
  if (keep.rows > 0) {
    warn(
      options.recover === undefined
        ? `The history removes ${rows}. They stay in the archive, as --keep-removed asks.`
        : `The archive takes back ${rows} that the history removes, as --recover asks.`,
    );
  }
  if (keep.lostWhileHot > 0)
    warn(`Not kept: ${count(keep.lostWhileHot, "row")} that the ChronoTable itself has lost, in chunks that are hot.`);
  if (keep.rows + keep.lostWhileHot > 0 || options.quiet) return;
  if (options.recover !== undefined) return warn(`Run ${options.recover} has no removed row left to bring back.`);
  const last = (await lastRemovingRun(attempt))?.run;
  warn(
    "No pending transaction removes a row that could be kept.",
    last &&
      `If run ${last} removed rows by mistake, ${recoverCommand(project, subject.definition.table, last)} brings them back.`,
  );
}
