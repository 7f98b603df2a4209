import { settingsOf } from "../config/config.ts";
import type { Project } from "../project.ts";
import type { HotTier } from "./hot.ts";
import { record } from "./record.ts";
import type { ArchiveState } from "./state.ts";
import { knownBasis } from "./statements/basis.ts";
import { keptItem, sparedItem } from "./statements/kept.ts";
import type { Entry } from "./statements/log.ts";
import { type Choice, doubtfulQuery, transactionsQuery } from "./statements/removals.ts";
import { beginningOf, type Subject } from "./statements/subject.ts";

/** Deletes to set aside, so that the archive keeps their rows. */
export interface Keep {
  rows: number;
  /** Rows that the same choice removes, and that the ChronoTable itself has lost in a hot chunk. */
  lostWhileHot: number;
  /** For the log. A transaction comes after the deletes that it spares, so that any first part of the list is safe. */
  items: string[];
  /** The archive may have applied some of these deletes. */
  applied: boolean;
}

const DELETES_PER_ROUND = 200_000;
/** Well within the 16 MiB that a statement may have. */
export const ITEMS_PER_ENTRY = 100_000;

/** Works out what to keep of the chosen removals, up to the cursor of `survey`. It only reads. */
export async function planKeep(
  project: Project,
  subject: Subject,
  survey: Partial<Entry>,
  chosen: Omit<Choice, "guard" | "rowHash">,
  hot: (Pick<HotTier, "ranges"> & Partial<HotTier>) | undefined,
): Promise<Keep> {
  const lakehouse = await project.lakehouse();
  const basis = knownBasis(survey);
  const guard = { ...settingsOf(project.config, subject.definition), hot: hot?.ranges };
  const choice = { ...chosen, guard, rowHash: hot?.rowHash };
  const found = await lakehouse.query(transactionsQuery(subject, basis, choice), project);
  const transactions = new Map(
    found.map((row) => [String(row.xid), { row, kept: Number(row.kept), spared: [] as string[] }]),
  );

  let lostWhileHot = 0;
  const doubtful = found.reduce((sum, row) => sum + Number(row.doubtful), 0);
  const shares = Math.ceil(doubtful / DELETES_PER_ROUND);
  const tied = new Map<string, number>();
  for (let share = 0; share < shares; share++) {
    const deletes = await lakehouse.query(doubtfulQuery(subject, basis, choice, share, shares), project);
    const asked = deletes.flatMap(({ verdict, row_hash }) => (verdict === "ask" ? [String(row_hash)] : []));
    const held = (asked.length > 0 && (await hot?.unmirrored?.(asked))) || new Map<string, number>();
    for (const { xid, place, row_hash, verdict, ties } of deletes) {
      const transaction = transactions.get(String(xid));
      if (!transaction) continue;
      const copies = verdict === "ask" ? (held.get(String(row_hash)) ?? 0) : 0;
      if (copies > 0) {
        held.set(String(row_hash), copies - 1);
        transaction.kept++;
        continue;
      }
      if (verdict === "ask") lostWhileHot++;
      // Deletes that share a place are spared together, or not at all.
      const item = sparedItem(String(xid), String(place));
      const seen = (tied.get(item) ?? 0) + 1;
      if (seen < Number(ties)) tied.set(item, seen);
      else if (place !== null) transaction.spared.push(item);
    }
  }

  const keeping = [...transactions.values()].filter(({ kept }) => kept > 0);
  return {
    rows: keeping.reduce((sum, { kept }) => sum + kept, 0),
    lostWhileHot,
    items: keeping.flatMap(({ row, spared }) => [
      ...spared,
      keptItem(String(row.xid), String(row.low), String(row.high)),
    ]),
    applied: keeping.some(({ row }) => row.applied === "true"),
  };
}

/** Logs a keep, which holds from then on and fences the jobs that would not know it. */
export async function recordKeep(
  project: Project,
  state: ArchiveState,
  { items, applied }: Pick<Keep, "items" | "applied">,
  outcome: "migrating" | "deployed" = "deployed",
): Promise<ArchiveState> {
  // An unfinished run may have applied anything in its range.
  const recomputes = applied || state.entry.outcome === "started";
  const cursor = recomputes ? { applied_to: beginningOf(state.definition) } : {};
  let recorded = { ...state, entry: { ...state.entry, ...cursor } };
  let start = 0;
  do {
    recorded = await record(project, outcome, recorded, { kept: items.slice(start, start + ITEMS_PER_ENTRY) });
    start += ITEMS_PER_ENTRY;
  } while (start < items.length);
  return recorded;
}
