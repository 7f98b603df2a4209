import { type Change, wordingOf } from "../archive/catalog.ts";
import { firstLabels } from "../archive/comments.ts";
import { type Definition, historyOf, outputsOf, revisionOf } from "../archive/definition.ts";
import type { Sealing } from "../archive/deployment.ts";
import { askHotTier } from "../archive/hot.ts";
import { planKeep, recordKeep } from "../archive/keep.ts";
import { findDrainSource } from "../archive/lineage.ts";
import { readLock } from "../archive/lock.ts";
import { executeAll } from "../archive/objects.ts";
import { record } from "../archive/record.ts";
import { readMarker, unlogged } from "../archive/seal-marker.ts";
import { sameKey } from "../archive/settings.ts";
import { type ArchiveState, isRevisionOf, readLog } from "../archive/state.ts";
import { knownBasis } from "../archive/statements/basis.ts";
import { historyNowSteps } from "../archive/statements/continuity.ts";
import type { Entry } from "../archive/statements/log.ts";
import { createLog } from "../archive/statements/objects.ts";
import { rangesText } from "../archive/statements/sealed.ts";
import type { Removals } from "../archive/statements/start.ts";
import { beginningOf, OWN, type Subject, subjectOf } from "../archive/statements/subject.ts";
import { EVERY_TRANSACTION } from "../archive/statements/survey.ts";
import { stopHint, UNCHANGED } from "../archive/stops.ts";
import { ColdtierError } from "../errors.ts";
import type { Histories } from "../history/discover.ts";
import type { Project } from "../project.ts";
import { qualified, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { withSteps } from "../sql/query.ts";
import { count, sameName } from "../text.ts";
import { joined, without } from "../values/spans.ts";
import { previewPlan } from "./migrate.ts";
import { type PlanOptions, planTable, stagedDefinition } from "./plan.ts";

/**
 * Plans a whole log for an archive whose log was trimmed, rolled back or dropped. What was kept is found again from the
 * archive: it is what the archive has and the history removes.
 */
export async function planMending(
  project: Project,
  histories: Histories,
  present: readonly string[],
  options: PlanOptions & { removals?: Removals | undefined },
): Promise<Change> {
  const { table } = histories;
  const { entry, deployment } = await readLog(project, table);
  const locked = readLock(project.config, { optional: true }).find((each) => each.table === table);
  const fromLock = entry && locked && isRevisionOf(entry, locked) ? locked : undefined;
  const known =
    deployment ?? (fromLock && { definition: fromLock, history: historyOf(project.config.lakehouse, fromLock) });
  const sealing = await recoverSealing(project, table, entry, deployment?.sealing);
  // Runs must go on from past those that the seals name.
  const lastRun = Math.max(0, ...(sealing?.ranges ?? []).map(({ run }) => run));
  if (entry && known && (await newestRun(project, table)) <= Number(entry.run))
    return goOn(project, { ...known, sealing, entry: { ...entry, run: String(Math.max(lastRun, Number(entry.run))) } });
  return startAgain(project, histories, present, { ...options, locked, last: entry, sealing, lastRun });
}

/** The sealed ranges, from what is left of the log and from the archive's own copy. `maintain` counts them again. */
async function recoverSealing(project: Project, table: string, entry: Entry | undefined, logged: Sealing | undefined) {
  const lost = unlogged(await readMarker(project, table), logged);
  if (!logged && lost.ranges.length === 0) return undefined;
  const ranges = joined([...without(logged?.ranges ?? [], lost.ranges), ...lost.ranges], (a, b) => a.run === b.run);
  const expired = lost.expired.length > 0 ? { expired: joined([...(logged?.expired ?? []), ...lost.expired]) } : {};
  return {
    ...logged,
    ranges,
    ...expired,
    voidUntil: logged ? logged.voidUntil : Number(entry?.entry ?? 0),
    hasGaps: true,
  };
}

/** For a statement that is sent before the log has its seals back. */
function underSeals(subject: Subject, entry: Partial<Entry>, sealing: Sealing | undefined): [Subject, Partial<Entry>] {
  const survey = fromScratch(subject.definition, entry);
  if (!sealing) return [subject, { ...survey, revision: null }];
  return [
    { ...subject, givenRanges: rangesText(sealing, subject.definition.generation) },
    { ...survey, revision: `${revisionOf(subject.definition)}+0` },
  ];
}

async function newestRun(project: Project, table: string): Promise<number> {
  const archive = qualified(outputsOf(project.config.lakehouse, table).archive);
  const statement = sql`SELECT ${cast(sql`max(${OWN.run})`, "STRING")} AS run FROM ${archive}`;
  return Number((await (await project.lakehouse()).query(statement, project))[0]?.run);
}

/** A survey to which every transaction up to the entry's cursor is pending. */
const fromScratch = (definition: Definition, entry: Partial<Entry>): Partial<Entry> => ({
  ...entry,
  ...EVERY_TRANSACTION,
  guard_from: beginningOf(definition),
  late: "false",
});

/** Has the next entry count the seals that are left. */
const uncounted = (state: ArchiveState): ArchiveState => ({
  ...state,
  entry: { ...state.entry, revision: state.entry.revision?.replace(/\+\d+/, "") ?? null },
});

/** The cursor is left, so the archive goes on from it. */
async function goOn(project: Project, state: ArchiveState): Promise<Change> {
  const { definition, entry } = state;
  const outcome = entry.outcome === "migrating" ? "migrating" : "deployed";
  const description = "put back the entries that the refresh log has lost";
  if (entry.keeps !== "true") return { description, apply: () => record(project, outcome, uncounted(state)) };

  const source = outcome === "deployed" && (await findDrainSource(project, state));
  // An update that is yet to be applied would look like a keep.
  const transactions = entry.applied_to === entry.read_to ? "all" : "pending";
  const subject = source && subjectOf(project.config.lakehouse, definition, source);
  const chosen = { transactions, held: "present" } as const;
  const keep = subject
    ? await planKeep(project, ...underSeals(subject, entry, state.sealing), chosen, undefined)
    : undefined;
  return {
    description: `${description}, and go on keeping ${count(keep?.rows ?? 0, "row")} that they kept`,
    apply: () => recordKeep(project, uncounted(state), { items: keep?.items ?? [], applied: false }, outcome),
  };
}

/** Nothing says how far the archive had come, so all its rows are inherited by a new generation. */
async function startAgain(
  project: Project,
  histories: Histories,
  present: readonly string[],
  options: PlanOptions & {
    removals?: Removals | undefined;
    locked: Definition | undefined;
    last: Entry | undefined;
    sealing: Sealing | undefined;
    lastRun: number;
  },
): Promise<Change> {
  const { table } = histories;
  const { removals, locked, last, sealing } = options;
  const lakehouse = await project.lakehouse();
  const { log, archive } = outputsOf(project.config.lakehouse, table);
  const others = present.filter((name) => !sameName(name, log.name));
  const plan = await planTable(project, histories, others, options);
  await previewPlan(project, plan);

  // A key that the archive had already needs no check of what it would drop.
  const definition = locked && sameKey(locked, plan.definition) ? plan.definition : stagedDefinition(plan);
  const subject = subjectOf(project.config.lakehouse, definition);
  const beginning = beginningOf(definition);
  const start = { applied_to: beginning, read_to: beginning, events_seen: "0", keeps: "false" };
  const [arrived] = await lakehouse.query(
    withSteps(
      historyNowSteps(subject, knownBasis(start)),
      sql`SELECT read_to, ${cast(sql`events`, "STRING")} AS events_seen, oldest_at AS origin, newest_at FROM arrived`,
    ),
    project,
  );

  // Rows of other columns than the history's are not from this history, so none of them was kept from it.
  const columns = await lakehouse.columns(archive);
  const fits = definition.columns.every(({ name, type }) =>
    columns.some((each) => each.name === name && each.type === type),
  );
  // The check below stands in for the guard, to which removals that were allowed long ago would be news.
  const cursor = fits && arrived?.read_to ? { ...start, ...arrived } : { ...start, origin: arrived?.origin ?? null };
  const entry = {
    ...cursor,
    entry: last?.entry ?? null,
    run: String(Math.max(plan.lastRun ?? 0, options.lastRun)),
  } as Entry;
  const state = {
    definition,
    history: historyOf(project.config.lakehouse, definition),
    feeder: plan.feeder,
    sealing,
    entry,
  };

  const hot = fits && removals !== "allow" ? await askHotTier(project, state) : undefined;
  const chosen = { transactions: "pending", held: "any" } as const;
  const keep =
    fits && removals !== "allow"
      ? await planKeep(project, ...underSeals(subject, entry, sealing), chosen, hot)
      : undefined;
  if (keep?.rows && removals !== "keep") {
    throw new ColdtierError({
      code: "REMOVALS",
      kind: "check",
      table,
      message: `The archive has ${count(keep.rows, "row")} that the history removes, and the refresh log no longer says whether they were kept. ${UNCHANGED}`,
      hint: stopHint(project, table, "REMOVALS", "deploy-views"),
    });
  }

  return {
    description: `start the refresh log again, keeping every archived row${keep?.rows ? `, also ${count(keep.rows, "row")} that the history removes` : ""}`,
    async apply() {
      const labels = firstLabels(wordingOf("log", definition, plan));
      if (others.length === present.length) await executeAll(project, [createLog(log, table, labels)]);
      await (keep?.rows ? recordKeep(project, state, keep, "migrating") : record(project, "migrating", state));
    },
  };
}
