import type { Notes } from "../archive/passes.ts";
import type { ArchiveState } from "../archive/state.ts";
import { type Bookmark, bookmarkOf, findArrivals, findOutsideEdits, type Touched } from "../archive/touched.ts";
import type { Delivery } from "../health/delivery.ts";
import type { Shortcuts } from "../health/doctor/check.ts";
import { listPartitions } from "../lakets/chunks.ts";
import { type Counters, isInStep, readCounters, readShadowFile } from "../lakets/counters.ts";
import { isCleared, readGate } from "../lakets/gate.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { isLoss } from "../lakets/reconcile.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { Range } from "../time.ts";
import { joined, overlaps } from "../values/spans.ts";
import { findGaps, type Gap } from "../verify/gaps.ts";

// A pass reads rows only where something has happened since the last one, whose notes say how things stood.
// Without a note, it reads everything that the note would have spared.

/** The counters of more partitions would make the log's entries too large. */
const MOST_COUNTERS = 200;

export type Since = ReturnType<typeof changesSince>;

export function changesSince(project: Project, before: Notes = {}) {
  /** For the next pass. What this one does not get to stays as it was. */
  const notes: Notes = { ...before, bookmark: undefined };
  let touched: Touched = { ranges: [], isAll: false };
  let bookmark: Bookmark | undefined;
  let gaps: Gap[] | undefined;
  let counters: Counters | undefined;

  /** Where table and shadow differ. A cleared chunk has had no write, so only its shadow can have changed. */
  async function compare(source: Mirrored): Promise<Gap[]> {
    const { gate, partitions, open, shadow } = await inPostgres(project, async (connection) => {
      const [gate, partitions] = [await readGate(connection, source), await listPartitions(connection, source)];
      const open = partitions.filter((each) => !gate?.works || !isCleared(gate, each)).map(({ oid }) => oid);
      const known = partitions.filter(({ oid }) => before.counters?.[oid]).map(({ oid }) => oid);
      counters = await readCounters(connection, source, [...open, ...known]);
      return { gate, partitions, open: new Set(open), shadow: await readShadowFile(connection, source) };
    });
    const now = counters as Counters;
    // Without the gate, no other check comes between a chunk and its drop.
    const isGuarded =
      source.kind === "rollup" || (gate?.works && !gate.clearances.some((each) => each.obstacle?.differs));
    const isSpared = isGuarded && before.counters && isInStep(source, before.counters, now);
    const isKnown = before.shadow === shadow;
    const wanted = partitions.filter(
      (each) => !isKnown || (open.has(each.oid) ? !isSpared : touched.ranges.some((range) => overlaps(range, each))),
    );
    const found = wanted.length > 0 ? await findGaps(project, source, new Set(wanted.map(({ oid }) => oid))) : [];

    const kept = Object.entries(now).filter(([oid]) => open.has(oid) || oid === source.shadow.oid);
    const isWhole = !found.some((gap) => gap.missing > 0 || (!gap.late && isLoss(gap)));
    notes.shadow = isKnown || isWhole ? shadow : undefined;
    notes.counters = isWhole && kept.length <= MOST_COUNTERS ? structuredClone(Object.fromEntries(kept)) : undefined;
    return found;
  }

  const shortcuts: Shortcuts = {
    async gaps(source) {
      gaps ??= await compare(source);
      return gaps;
    },
    hasOwnHistory: (source, { definition }) =>
      before.delivery?.shadow === source.shadow.oid && before.delivery.generation === definition.generation,
    async delivery(source, state, count) {
      const writes = JSON.stringify(counters?.[source.shadow.oid]);
      const known = state && shortcuts.hasOwnHistory(source, state) ? before.delivery : undefined;
      if (writes && known?.writes === writes && known.historyRows === known.shadowRows) return known;
      const found: Delivery = await count();
      const { historyRows = Infinity, shadowRows } = found;
      if (state && historyRows <= shadowRows)
        notes.delivery = {
          ...found,
          historyRows,
          shadow: source.shadow.oid,
          generation: state.definition.generation,
          writes,
        };
      return found;
    },
  };

  return {
    notes,
    shortcuts,

    /** Comes after the refresh. One that has stopped has not looked for a change from outside. */
    async lookAtArchive(state: ArchiveState, { isRefreshed }: { isRefreshed: boolean }): Promise<void> {
      const { version, edited } = await findOutsideEdits(project, state, before.version);
      const doubted = joined([...(before.doubted ?? []), ...edited]);
      Object.assign(notes, { version, doubted });
      const arrivals = await findArrivals(project, state, before.bookmark);
      touched = { ranges: [...doubted, ...arrivals.ranges], isAll: arrivals.isAll && isRefreshed };
      bookmark = isRefreshed ? bookmarkOf(state) : undefined;
    },

    touched: () => touched,

    /** Each clearance and each seal that was touched has been checked again. */
    settle({ progress }: ArchiveState, broken: Range[]): void {
      notes.bookmark = bookmark && { ...bookmark, ownRun: Number(progress.run) };
      notes.doubted = joined(broken);
    },

    /** The shadow's counters are held against those of the next pass. */
    shadowChanged(source: Mirrored, { added = 0, removed = 0 }): void {
      const own = notes.counters?.[source.shadow.oid];
      if (own) own.removed += removed;
      if (added > 0) gaps = undefined;
      if (added + removed > 0) counters = undefined;
    },
  };
}
