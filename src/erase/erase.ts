import { findOpenErasure, requirePair, settleErasure } from "../archive/pairing.ts";
import { renewSeals } from "../archive/seals.ts";
import { command } from "../command.ts";
import { requireDuration } from "../duration.ts";
import { type Problem, toProblem } from "../errors.ts";
import { inPostgres } from "../lakets/session.ts";
import { findUpgrades, upgrade } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { severalValues } from "../reheat/match-advice.ts";
import { count, sameName } from "../text.ts";
import { untilSettled } from "../until-settled.ts";
import { badMatch, checkMatch, type Match } from "../values/match.ts";
import { refreshDirtyRollups } from "./buckets.ts";
import type { Cascade } from "./cascades.ts";
import { findRemainders, matchFlags, type Remainder } from "./remains.ts";
import { type Counts, countMatches, eraseTable, findCascades, withPresentNames } from "./table.ts";
import { chooseTargets, type PassedOver, type Target } from "./targets.ts";

export interface EraseOptions {
  /** Default: every table that has the columns. */
  tables?: readonly string[] | undefined;
  /** The rows that have, in every one of these columns, one of its values. */
  match: Match;
  /** A duration for which to wait until the feed has delivered the deletes. */
  wait?: string | undefined;
  dryRun?: boolean | undefined;
  /** Asked once, with the counts, if anything matches. Without it, the call is the confirmation. */
  confirm?: ((found: readonly ErasedTable[]) => Promise<boolean>) | undefined;
}

export interface ErasedTable {
  table: string;
  /** The matching rows that were removed, or unless `applied` would be. */
  rows: Counts;
  /** What foreign keys do to other tables, or would. */
  cascades: Cascade[];
  /** Where copies are left, or would be. */
  remaining: Remainder[];
  problem?: Problem | undefined;
}

export interface EraseResult {
  dryRun: boolean;
  /** False on a dry run, and if it was not confirmed. */
  applied: boolean;
  tables: ErasedTable[];
  passedOver: PassedOver[];
}

const MOST_VALUES = 1000;

/** Removes matching rows from every tier for good, and reports where copies remain. */
export async function erase(project: Project, options: EraseOptions): Promise<EraseResult> {
  const { dryRun = false } = options;
  const match = readMatch(options.match);
  const deadline = Date.now() + (requireDuration("--wait", options.wait) ?? 0) * 1000;
  const named = options.tables?.map((name) => name.split(".").at(-1) ?? name);
  for (const table of dryRun ? [] : await findUpgrades(project, named)) await upgrade(project, table);
  const targets: Target[] = [];
  const { chosen, passedOver } = await chooseTargets(project, options.tables ?? [], match);
  for (const target of chosen) {
    if (project.config.lakebase) await requirePair(project, target.table);
    await warnOfOpenErasure(project, target);
    targets.push(await withPresentNames(project, target, match, dryRun));
  }

  const found: ErasedTable[] = [];
  for (const target of targets) {
    const remaining = await findRemainders(project, target.table, match, { tiers: false });
    const isErasedToo = ({ place, name }: Remainder) =>
      place === "rollup" && targets.some(({ table }) => table === name);
    found.push({
      table: target.table,
      rows: await countMatches(project, target),
      cascades: await findCascades(project, target),
      remaining: remaining.filter((each) => !isErasedToo(each)),
    });
  }
  const hasWork = ({ rows, remaining }: ErasedTable) =>
    Object.values(rows).some(Boolean) || remaining.some(({ place }) => ["shadow", "history", "feed"].includes(place));
  const advice =
    !found.some(hasWork) &&
    severalValues(Object.entries(match).flatMap(([column, values]) => values.map((value) => [column, value] as const)));
  if (advice) project.notify({ kind: "warning", message: advice });
  if (dryRun || (found.some(hasWork) && options.confirm && !(await options.confirm(found))))
    return { dryRun, applied: false, tables: found, passedOver };

  const tables = await untilSettled<ErasedTable[]>(
    async (earlier) => {
      const erased: ErasedTable[] = [];
      for (const [index, target] of targets.entries()) {
        const before = (earlier ?? found)[index] as ErasedTable;
        const { cascades } = before;
        erased.push({ ...(await eraseOne(project, target, match, hasWork(before), earlier?.[index]?.rows)), cascades });
        project.notify({ kind: "progress", label: "erase", done: index + 1, total: targets.length, unit: "tables" });
      }
      // A table's report takes in its RollUps, so those have to be done first.
      for (const [index, each] of erased.entries()) await conclude(project, targets[index] as Target, each, match);
      return erased;
    },
    (erased) => erased.some(({ remaining }) => remaining.some(({ place }) => place === "feed")),
    { deadline, signal: project.signal },
  );
  return { dryRun, applied: true, tables, passedOver };
}

async function warnOfOpenErasure(project: Project, { table, state, source }: Target): Promise<void> {
  const open =
    state && source && (await inPostgres(project, (connection) => findOpenErasure(project, connection, state)));
  if (open)
    project.notify({
      kind: "warning",
      table,
      message: `${open} Unless this is the same one, run it again too: no later command will say so.`,
    });
}

/** Spellings of one column are one column. */
function readMatch(given: Match | undefined): Match {
  const match = new Map<string, string[]>();
  for (const [column, values] of Object.entries(given ?? {})) {
    const name = [...match.keys()].find((each) => sameName(each, column)) ?? column;
    match.set(name, [...(match.get(name) ?? []), ...values]);
  }
  checkMatch(Object.fromEntries(match));
  const values = [...match.values()].flat();
  if (values.length === 0 || values.some((value) => value.trim() === ""))
    throw badMatch(
      "The match is empty, or has an empty value. Nothing is erased.",
      "For example: --match customer=acme. If the value comes from a variable, check that it is set.",
    );
  if (values.length > MOST_VALUES)
    throw badMatch(`One erasure takes at most ${count(MOST_VALUES, "value")}.`, "Erase them in several runs.");
  return Object.fromEntries(match);
}

const NO_ROWS: Counts = { leases: 0, table: 0, shadow: 0, cache: 0, archive: 0 };

/** Where nothing was found, and so nothing confirmed, it only finishes the seals of an erasure that was cut short. */
async function eraseOne(
  project: Project,
  target: Target,
  match: Match,
  hasWork: boolean,
  earlier = NO_ROWS,
): Promise<Omit<ErasedTable, "cascades">> {
  const { table, state } = target;
  const rows = { ...earlier };
  try {
    if (hasWork)
      for (const [place, more] of Object.entries(await eraseTable(project, target, match)))
        rows[place as keyof Counts] += more;
    else if (state?.erasure) await renewSeals(project, table, []);
    return { table, rows, remaining: [] };
  } catch (error) {
    project.signal?.throwIfAborted();
    return { table, rows, remaining: [], problem: toProblem(error, table) };
  }
}

/** Brings the RollUps and Postgres' record up to date, and looks everywhere again. */
async function conclude(project: Project, { table, source }: Target, erased: ErasedTable, match: Match): Promise<void> {
  try {
    if (source && !erased.problem) {
      await refreshDirtyRollups(project, source);
      await settleErasure(project, table);
    }
    erased.remaining = await findRemainders(project, table, match);
  } catch (error) {
    project.signal?.throwIfAborted();
    erased.problem ??= toProblem(error, table);
  }
  const open = erased.remaining.filter(({ command, place }) => command || place === "postgres" || place === "copy");
  if (open.length === 0) return;
  const check = command(project, "erase", table, ...matchFlags(match), "--yes");
  const steps = open.flatMap(({ place, name, command }) => {
    if (place === "copy" && !command)
      return `-- In Postgres: ${name} lacks the column, this role may not read it, or it is a RollUp whose query fails. Remove the rows yourself, or drop it.`;
    if (place === "postgres")
      return "Postgres was not looked at, and its next snapshot would bring the rows back. Add `lakebase` to the configuration.";
    const engine =
      place === "copy"
        ? ["-- In Postgres"]
        : place === "old files" || place === "abandoned history"
          ? ["-- In Databricks"]
          : [];
    return [...engine, String(command)].join("\n");
  });
  erased.problem ??= {
    code: "COPIES_REMAIN",
    kind: "check",
    table,
    message: `Copies remain: ${[...new Set(open.map(({ place }) => place))].join(", ")}.`,
    hint: ["Take these steps. The last looks again.", ...new Set(steps), check].join("\n"),
  };
}
