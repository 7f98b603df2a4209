import { DEFAULT_MAX_REMOVED } from "../../archive/statements/guard.ts";
import { ColdtierError } from "../../errors.ts";
import { listPartitions } from "../../lakebase/chunks.ts";
import type { Project } from "../../project.ts";
import { count } from "../../text.ts";
import { describeRange, restartSync } from "../advice.ts";
import { holdAll, release } from "../holds.ts";
import { type Mirrored, withShadowLock } from "../mirror.ts";
import { requirePrivileges } from "../privileges.ts";
import { reconcile } from "../reconcile.ts";
import { inPostgres } from "../session.ts";
import { yielding } from "../yielding.ts";
import type { Compared, ComparedSegment } from "./compare.ts";
import { within } from "./postgres-side.ts";
import { total } from "./report.ts";

const HASHES_PER_STATEMENT = 10_000;

/** What a repair does to one hot chunk. */
export interface RepairStep {
  from: string | null;
  to: string | null;
  addToShadow: number;
  removeFromShadow: number;
  /** Inherited rows that were changed or deleted while sync was off. */
  removeFromArchive: number;
}

function stepOf({ segment: { from, to }, counts, stale }: ComparedSegment): RepairStep {
  const [addToShadow = 0, removeFromShadow = 0] = [counts["not-in-shadow"], counts["not-in-table"]];
  return { from, to, addToShadow, removeFromShadow, removeFromArchive: total(stale, (row) => row.excess) };
}

const hasWork = (step: RepairStep) => step.addToShadow + step.removeFromShadow + step.removeFromArchive > 0;

export function planRepair({ segments }: Compared): RepairStep[] {
  return segments.map(stepOf).filter(hasWork);
}

export function describeStep(step: RepairStep): string {
  const actions = [
    step.addToShadow && `add ${count(step.addToShadow, "row")} to the shadow`,
    step.removeFromShadow && `remove ${count(step.removeFromShadow, "row")} from the shadow`,
    step.removeFromArchive && `remove ${count(step.removeFromArchive, "inherited row")} from the archive`,
  ];
  return `${describeRange(step)}: ${actions.filter(Boolean).join(", ")}`;
}

/** A table that was emptied by mistake must not take the archive with it. */
export function guardRemovals({ config }: Project, table: string, plan: readonly RepairStep[]): void {
  const removals = total(plan, (step) => step.removeFromShadow + step.removeFromArchive);
  const limit = config.tables.get(table)?.maxRemoved ?? DEFAULT_MAX_REMOVED;
  if (removals <= limit) return;
  throw new ColdtierError({
    code: "REMOVALS",
    kind: "check",
    table,
    message: `The repair would remove ${count(removals, "row")}, which is more than max_removed (${limit}). Nothing is changed.`,
    hint: "If the ChronoTable is right not to have them, add --allow-removals. The archive may be their only other copy.",
  });
}

/** The archive would count a kept row and its new copy as two. */
export function refuseKept(table: string, { segments }: Compared): void {
  if (!segments.some((segment) => segment.lacksKept)) return;
  throw new ColdtierError({
    code: "SHADOW_PRUNED",
    kind: "check",
    table,
    message:
      "--repair cannot mend hot rows that were pruned from the shadow and kept in the archive: it would double them.",
    hint: restartSync(table, "--force"),
  });
}

/** Mends the hot chunks of a comparison. They are held first, so that retention cannot drop one half-way. */
export async function applyRepair(
  project: Project,
  source: Mirrored,
  { segments, lakehouse }: Compared,
): Promise<void> {
  const { signal } = project;
  const work = segments.filter((each) => hasWork(stepOf(each)));
  await inPostgres(project, async (connection) => {
    await requirePrivileges(connection, source);
    const stillHot = async () => {
      const partitions = await listPartitions(connection, source);
      return work.flatMap((compared) => {
        const partition = partitions.find(({ oid }) => oid === compared.segment.partition?.oid);
        return partition ? [{ ...compared, partition }] : [];
      });
    };
    await withShadowLock(connection, source, async () => {
      await holdAll(
        connection,
        source,
        (await stillHot()).map(({ partition }) => partition),
        signal,
      );
      for (const { segment, partition, stale } of await stillHot()) {
        const { lsn } = await reconcile(connection, {
          source,
          partition,
          only: within(source, segment),
          exact: true,
          signal,
        });
        for (let start = 0; start < stale.length; start += HASHES_PER_STATEMENT) {
          await lakehouse.removeInherited(segment, stale.slice(start, start + HASHES_PER_STATEMENT));
        }
        // With a part of the chunk out of range, an earlier backfill's hold has yet to do its work.
        const isWhole = segment.from === partition.from && segment.to === partition.to;
        if (isWhole || !segment.partition?.held)
          await yielding(connection, signal, () => release(connection, source, partition, lsn));
      }
    });
  });
}
