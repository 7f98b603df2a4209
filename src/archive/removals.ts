import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { literal, sql } from "../sql/fragment.ts";
import { count } from "../text.ts";
import { type Keep, planKeep } from "./keep.ts";
import type { ArchiveState } from "./state.ts";
import { type Entry, lastEntryQuery, toEntry } from "./statements/log.ts";
import type { RunOptions, Steps } from "./steps.ts";
import { stopError } from "./stops.ts";

/** What `--keep-removed` and `--recover` ask to keep, up to the survey's cursor. It only reads. */
export async function planAskedKeep(
  project: Project,
  steps: Steps,
  { entry }: ArchiveState,
  survey: Entry,
  { removals, recover }: RunOptions,
): Promise<Keep> {
  const plan = async (chosen: Parameters<typeof planKeep>[3]) =>
    planKeep(project, steps.subject, survey, chosen, await steps.hot());
  const keeps = removals === "keep";
  // The removals of an unfinished run are pending too.
  const runs = [recover ?? [], keeps && entry.outcome === "started" ? Number(entry.run) : []].flat();
  if (runs.length === 0 && survey.first_xid === null) return { rows: 0, lostWhileHot: 0, items: [], applied: false };
  const keep = await plan({ transactions: keeps ? "pending" : undefined, runs });
  return { ...keep, applied: keep.applied || recover !== undefined };
}

/** The last run on the present history that removed rows, or that one if it did. */
async function lastRemovingRun({ subject, execute }: Steps, run?: number): Promise<string | undefined> {
  const which = sql`
    outcome = 'started' AND removing IS NOT NULL AND generation = ${literal(subject.definition.generation)}
    AND ${run === undefined ? sql`TRUE` : sql`run = ${literal(run)}`}
  `;
  return toEntry((await execute(lastEntryQuery(subject.log, which)))[0])?.run ?? undefined;
}

export async function checkRecoverable(steps: Steps, run: number): Promise<void> {
  if (Number.isSafeInteger(run) && (await lastRemovingRun(steps, run))) return;
  const last = await lastRemovingRun(steps);
  throw new ColdtierError({
    code: "NOTHING_TO_RECOVER",
    kind: "usage",
    table: steps.subject.definition.table,
    message: `The refresh log has no run ${run} that applied removals of the present history.`,
    hint: last
      ? `The last run that did is ${last}. The log's column \`removing\` marks them all.`
      : "It has no such run at all.",
  });
}

export const recoverCommand = (project: Project, table: string, run: string | null) =>
  `\`${command(project, "refresh", table, "--recover", String(run))}\``;

/** Says what a keep does, or why it does nothing. */
export async function announceKeep(project: Project, steps: Steps, keep: Keep, options: RunOptions): Promise<void> {
  const { table } = steps.subject.definition;
  const warn = (message: string) => project.notify({ kind: "warning", table, message });
  const rows = count(keep.rows, "row");
  if (keep.rows > 0) {
    warn(
      options.recover === undefined
        ? `The history removes ${rows}. They stay in the archive, as --keep-removed asks.`
        : `The archive takes back ${rows} that the history removes, as --recover asks.`,
    );
  }
  if (keep.lostWhileHot > 0) {
    warn(`Not kept: ${count(keep.lostWhileHot, "row")} that the ChronoTable itself has lost, in chunks that are hot.`);
  }
  if (keep.rows + keep.lostWhileHot > 0 || options.quiet) return;
  if (options.recover !== undefined) return warn(`Run ${options.recover} has no removed row left to bring back.`);
  const last = await lastRemovingRun(steps);
  const earlier =
    last && ` If run ${last} removed rows by mistake, ${recoverCommand(project, table, last)} brings them back.`;
  warn(`No pending transaction removes a row that could be kept.${earlier ?? ""}`);
}

/** The guard's error. It offers a keep only where that would get past it. */
export async function removalsRefused(project: Project, steps: Steps, survey: Entry, start: Entry, kept: boolean) {
  const { table } = steps.subject.definition;
  const error = stopError(project, table, start, steps.verb);
  const hot = await steps.hot();
  if (!hot) return error;
  if (!kept && (await planKeep(project, steps.subject, survey, { transactions: "pending" }, hot)).rows > 0)
    return error;
  return new ColdtierError({
    ...error.toJSON(),
    hint:
      "The ChronoTable itself has lost these rows, in chunks that are hot, so they cannot be kept. If that was a mistake, " +
      `first insert them again: the archive still has them. Then run \`${command(project, steps.verb, table, "--allow-removals")}\`.`,
  });
}
