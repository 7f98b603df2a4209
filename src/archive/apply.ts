import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import { total } from "../total.ts";
import { narrowInheritance } from "./inheritance.ts";
import { knownBasis } from "./statements/basis.ts";
import { isFull, reachOf } from "./statements/changes.ts";
import { type Entry, LOADED_TO } from "./statements/log.ts";
import { mergeStatement } from "./statements/merge.ts";
import { cutsQuery, progressDraft, progressQuery, type Slice } from "./statements/slices.ts";
import type { Steps } from "./steps.ts";
import { stopError } from "./stops.ts";
import { writeArchive } from "./writer.ts";

/** A slice has about a twenty-fifth of a first load's events, within these limits. Each costs a few seconds of its own. */
export const SLICES = { wanted: 25, fewestEvents: 1_000_000, mostEvents: 50_000_000 };

/** Applies the range of a run that has started. Where one MERGE does that, it returns what the engine reports of it. */
export async function applyRun(project: Project, steps: Steps, start: Entry): Promise<Row | undefined> {
  const { subject, execute } = steps;
  const events = Number(start.events_read);
  const size = Math.min(Math.max(Math.ceil(events / SLICES.wanted), SLICES.fewestEvents), SLICES.mostEvents);
  const { axis, definition } = subject;
  if (!axis || !isFull(subject, knownBasis(start)) || events <= size) return merge(project, steps, start);
  // Readers would see a recomputation half done, so only a history that no run has loaded yet goes in slices.
  const [progress] = await execute(progressQuery(subject, start));
  if (progress?.loads !== "0") return merge(project, steps, start);

  let from = progress.loaded_to ?? undefined;
  const cuts = await execute(cutsQuery(subject, axis, from, size));
  let entry = String(start.entry);
  for (let index = 1; ; index++) {
    const to = cuts[index]?.cut ?? undefined;
    await merge(project, steps, start, { from, to, entry });
    const left = total(cuts.slice(index), (cut) => Number(cut.size));
    const done = Math.max(events - left, 0);
    project.notify({ kind: "progress", label: definition.table, done, total: events, unit: "events" });
    if (to === undefined) return undefined;
    const logged = await steps.append(progressDraft(start, to));
    if (logged[LOADED_TO] !== to) throw stopError(project, definition.table, { reason: "OVERTAKEN", detail: null });
    [from, entry] = [to, String(logged.entry)];
  }
}

async function merge(project: Project, steps: Steps, start: Entry, slice?: Slice): Promise<Row | undefined> {
  const subject = await narrowInheritance(project, steps.subject, reachOf(steps.subject, knownBasis(start), slice));
  const statement = (stands: Sql) => mergeStatement(subject, knownBasis(start), stands, slice);
  return (await writeArchive(project, { definition: subject.definition, entry: start }, { merge: statement }))[0];
}
