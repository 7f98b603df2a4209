import { DEFAULT_MAX_REMOVED } from "../archive/statements/guard.ts";
import { command } from "../command.ts";
import { settingsOf } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listPartitions } from "../lakets/chunks.ts";
import { holdAll, release } from "../lakets/holds.ts";
import { withShadowLock } from "../lakets/mirror.ts";
import { isPlain } from "../lakets/plain.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { reconcile } from "../lakets/reconcile.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { describeRange, shortTime } from "../time.ts";
import { total } from "../total.ts";
import type { Compared, ComparedSegment } from "./compare.ts";
import { removeOutdatedLate } from "./late.ts";
import { within } from "./postgres-side.ts";
import { holderOf, listSegments, type Segment } from "./segments.ts";
import { removeStale } from "./stale.ts";

/** What a repair does to one chunk. */
export interface RepairStep {
  from: string | null;
  to: string | null;
  addToShadow: number;
  removeFromShadow: number;
  /** Inherited rows that were changed or deleted while sync was off. */
  removeFromArchive: number;
}

/** A step, and what it was planned from. */
export interface Mending extends ComparedSegment {
  step: RepairStep;
}

/** Without `allowRemovals` a lost chunk keeps its rows, and so gets none that would stand beside an earlier version. */
export function planRepair({ segments }: Compared, allowRemovals = false): Mending[] {
  return segments.flatMap((compared) => {
    const { segment, counts, lost, replaced, stale } = compared;
    const spared = lost && !allowRemovals;
    const addToShadow = spared && replaced > 0 ? 0 : (counts["not-in-shadow"] ?? 0);
    const [removeFromShadow, removeFromArchive] = spared ? [0, 0] : [counts["not-in-table"] ?? 0, stale];
    const step = { from: segment.from, to: segment.to, addToShadow, removeFromShadow, removeFromArchive };
    return addToShadow + removeFromShadow + removeFromArchive > 0 ? [{ ...compared, step }] : [];
  });
}

export function describeStep(step: RepairStep): string {
  const actions = [
    step.addToShadow && `add ${count(step.addToShadow, "row")} to the shadow`,
    step.removeFromShadow && `remove ${count(step.removeFromShadow, "row")} from the shadow`,
    step.removeFromArchive && `remove ${count(step.removeFromArchive, "inherited row")} from the archive`,
  ];
  return `${describeRange(step)}: ${actions.filter(Boolean).join(", ")}`;
}

const MOST_COMMANDS = 5;

/** Commands that cover the wanted chunks, and no lost chunk besides. */
export function repairCommands(
  project: Project,
  compared: Compared,
  wanted: (segment: ComparedSegment) => boolean,
  ...flags: string[]
): string {
  const { segments, source, range } = compared;
  const runs: ComparedSegment[][] = [[]];
  for (const segment of segments) {
    if (wanted(segment)) runs.at(-1)?.push(segment);
    else if (segment.lost) runs.push([]);
  }
  const isNarrowed = segments.some(({ lost }) => lost);
  return runs
    .filter((run) => run.length > 0)
    .slice(0, MOST_COMMANDS)
    .map((run) => {
      const ends = isNarrowed ? { from: run[0]?.segment.from, to: run.at(-1)?.segment.to } : range;
      const bounds = Object.entries(ends).flatMap(([end, time]) => (time ? [`--${end}`, shortTime(time)] : []));
      return command(project, "verify", source.table, "--repair", ...bounds, ...flags);
    })
    .join("\n");
}

/** Like the refresh's guard, it counts no row that has a new version. */
export function guardRemovals(project: Project, compared: Compared, plan: readonly Mending[]): void {
  const { table } = compared.source;
  const removals = total(
    plan,
    ({ step, replaced }) => Math.max(step.removeFromShadow - replaced, 0) + step.removeFromArchive,
  );
  const limit = settingsOf(project.config, compared.state.definition).maxRemoved ?? DEFAULT_MAX_REMOVED;
  if (removals <= limit) return;
  const planned = new Set(plan.map(({ segment }) => segment));
  const allow = repairCommands(
    project,
    compared,
    ({ segment, lost }) => planned.has(segment) && !lost,
    "--allow-removals",
  );
  throw new ColdtierError({
    code: "REMOVALS",
    kind: "check",
    table,
    message: `The repair would remove ${count(removals, "row")}, which is more than max_removed (${limit}). Nothing is changed.`,
    hint: `The archive may be their only other copy. Only if the table is right not to have them, run:\n${allow}`,
  });
}

/** Refuses a Postgres that does not feed the archive, or cannot be shown to. */
export function requireFeeder(project: Project, compared: Compared, plan: readonly Mending[]): void {
  const { source, segments, standing } = compared;
  const { table } = source;
  const other = standing.problem;
  if (other) throw new ColdtierError({ ...other, message: `${other.message} Nothing is changed.` });
  if (standing.is !== "unrecorded") return;
  const unknown = "The archive does not record which database feeds it";
  const record = command(project, "deploy-views", table);
  // What leaves a shadow reaches the archive only if that shadow feeds it. Inherited rows are removed directly.
  if (plan.some(({ step }) => step.removeFromArchive > 0) && segments.some(({ unfed }) => unfed > 0)) {
    throw new ColdtierError({
      code: "OTHER_FEEDER",
      kind: "check",
      table,
      message: `${unknown}, and this one differs from its history. Nothing is changed.`,
      hint: `If \`lakebase\` in the configuration names the right one, run:\n${record}\n${repairCommands(project, compared, isMendable, "--wait", "1m")}`,
    });
  }
  if (!isPlain(source)) project.notify({ kind: "warning", table, message: `${unknown}. \`${record}\` records it.` });
}

export const isMendable = ({ counts, lost, replaced, stale }: ComparedSegment) =>
  lost
    ? replaced === 0 && Boolean(counts["not-in-shadow"])
    : Boolean(counts["not-in-shadow"] || counts["not-in-table"] || stale);

/** Carries out a plan. Its chunks are held first, so that retention cannot drop one half-way. */
export async function applyRepair(project: Project, compared: Compared, plan: readonly Mending[]): Promise<void> {
  const { source } = compared;
  if (isPlain(source)) {
    for (const mending of plan) await mendArchive(project, compared, mending);
    return;
  }
  const { signal } = project;
  await inPostgres(project, async (connection) => {
    await requirePrivileges(connection, source);
    await withShadowLock(connection, source, async () => {
      const wanted = new Set(plan.map(({ segment }) => holderOf(segment)?.oid));
      const before = (await listPartitions(connection, source)).filter(({ oid }) => wanted.has(oid));
      await holdAll(connection, source, before, signal);

      const mended = await mendAll(project, connection, compared, plan);
      for (const partition of await listPartitions(connection, source)) {
        const { lsn = null, isWhole = true } = mended.get(partition.oid) ?? {};
        // With a part of the chunk out of range, an earlier backfill's hold has yet to do its work.
        if (before.some(({ oid, held }) => oid === partition.oid && (isWhole || !held)))
          await yielding(connection, signal, () => release(connection, source, partition, lsn));
      }
    });
  });
}

/** By partition: the position of the last write to the shadow, and whether all its chunks were in range. */
async function mendAll(project: Project, connection: Connection, compared: Compared, plan: readonly Mending[]) {
  const { source } = compared;
  const identity = (segment: Segment) => `${segment.partition?.oid} ${segment.late?.oid} ${segment.from} ${segment.to}`;
  const standing = new Set(
    (await listSegments(connection, source, compared.range, compared.state.sealing)).map(identity),
  );
  const mended = new Map<string, { lsn: string | null; isWhole: boolean }>();
  for (const mending of plan) {
    const { segment, step } = mending;
    const partition = holderOf(segment);
    if (!partition || !standing.has(identity(segment))) continue;
    const earlier = mended.get(partition.oid);
    const late = Boolean(segment.late);
    const work = { source, partition, only: within(source, segment), late, exact: !late, signal: project.signal };
    const { lsn } = await reconcile(connection, { ...work, remove: step.removeFromShadow });
    await mendArchive(project, compared, mending);
    mended.set(partition.oid, {
      lsn: lsn ?? earlier?.lsn ?? null,
      isWhole: !segment.whole && earlier?.isWhole !== false,
    });
  }
  return mended;
}

async function mendArchive(project: Project, compared: Compared, { segment, step, staleRows, late }: Mending) {
  if (step.removeFromArchive === 0) return;
  await (late ? removeOutdatedLate(project, compared.state, late) : removeStale(project, compared, segment, staleRows));
}
