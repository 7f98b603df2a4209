import type { Change } from "../archive/catalog.ts";
import { firstLabels } from "../archive/comments.ts";
import { outputsOf } from "../archive/definition.ts";
import { describeBook } from "../archive/descriptions.ts";
import { ERASED } from "../archive/erasure.ts";
import { readLedger, record } from "../archive/ledger.ts";
import { executeAll, inspectObjects } from "../archive/objects.ts";
import { notedIn, readProperties } from "../archive/properties.ts";
import { markerIn, type RuledRanges, unlogged } from "../archive/seal-marker.ts";
import { type ArchiveState, findState, type Sealing } from "../archive/state.ts";
import { asTexts } from "../archive/statements/ledger.ts";
import { lastEntryQuery } from "../archive/statements/log.ts";
import { createBook } from "../archive/statements/objects.ts";
import { progressOf, tallyStep } from "../archive/statements/progress.ts";
import { BEGINNING, positionAt, subjectOf } from "../archive/statements/subject.ts";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, sql } from "../sql/fragment.ts";
import { withSteps } from "../sql/query.ts";
import { joined, without } from "../values/spans.ts";

/** An `_timestamp` that no history has, so that the next deployment inherits every row. */
export const NO_ORIGIN = "1900-01-01 00:00:00";

/**
 * Plans a whole ledger and a log for an archive that has lost one, or whose ledger was rolled back. The archive says
 * itself what its rows are, which of them are held or sealed, and how far it has come.
 */
export async function planMending(project: Project, table: string, present: readonly string[]): Promise<Change> {
  const outputs = outputsOf(project.config.lakehouse, table);
  const own = await inspectObjects(project, table, present);
  const lost = (["ledger", "log"] as const).filter((role) => !own[role]);
  async function apply(): Promise<void> {
    for (const role of lost)
      await executeAll(project, [
        createBook(role, outputs[role], table, firstLabels({ own: describeBook(role, table) })),
      ]);
    await findState(project, table).catch(async (error) => {
      if (!hasCode(error, "LOG_DAMAGED")) throw error;
      await record(project, await recoverState(project, table).then((state) => state ?? Promise.reject(error)));
    });
  }
  const tables = lost.map((role) => `create the table ${displayName(outputs[role])}, and `).join("");
  return { description: `${tables}go on from what the archive says of itself, keeping every archived row`, apply };
}

async function recoverState(project: Project, table: string): Promise<ArchiveState | undefined> {
  const lakehouse = await project.lakehouse();
  const carried = await readProperties(project, table);
  const noted = notedIn(carried);
  if (!noted) return undefined;
  const { definition, history, base } = noted;
  const subject = subjectOf(project.config.lakehouse, definition, { table: history });
  const { state: left } = await readLedger(project, table);
  const [newest] = await lakehouse.query(lastEntryQuery(subject.log, sql`outcome = 'done'`), project);
  const last = Number(newest?.generation) === definition.generation ? newest : undefined;
  const columns = { mark_now: "BIGINT", run_now: "BIGINT" } as const;
  const [tally] = await lakehouse.query(
    withSteps([tallyStep(subject)], sql`SELECT ${asTexts(columns)} FROM tally`),
    project,
  );
  const marked = BigInt(tally?.mark_now ?? -1) - BigInt(base);
  const cursor = String([marked, BigInt(last?.reached ?? BEGINNING)].reduce((a, b) => (a > b ? a : b)));

  const entry = Math.max(left?.entry ?? 0, Number(newest?.ledger_entry ?? 0));
  const sealing = recoverSealing(markerIn(carried), left?.sealing, entry);
  // Runs must go on from past those that the seals name.
  const run = Math.max(
    ...[tally?.run_now, newest?.run, left?.progress.run].map((each) => Number(each ?? 0)),
    ...(sealing?.ranges ?? []).map((each) => each.run),
  );
  const origin = last?.origin ?? noted.origin ?? NO_ORIGIN;
  const counting = sql`SELECT count(*) AS events_seen FROM ${subject.history} WHERE ${subject.event.position} <= ${positionAt(subject, cursor)}`;
  const counted = last ?? { ...(await lakehouse.query(counting, project).catch(() => []))[0], reached: cursor };
  const progress = {
    newest_at: null,
    events_seen: "0",
    ...counted,
    run: String(run),
    origin,
    rows_after: null,
    top_mark: null,
    is_doubtful: "true",
  };
  const isErased = carried[ERASED]?.startsWith(`${definition.generation}/`);
  return {
    feeder: left?.definition.generation === definition.generation ? left.feeder : undefined,
    expireAfter: left?.expireAfter,
    definition,
    history,
    base,
    sealing,
    forgotten: sealing?.expired?.map((range) => ({ ...range, cursor })),
    erasure: isErased
      ? { at: left?.erasure?.at ?? new Date().toISOString(), cursor, deletesOwed: Number.MAX_SAFE_INTEGER }
      : left?.erasure,
    lowestCursor: cursor,
    entry,
    logged: Number(newest?.entry ?? 0),
    progress: progressOf(progress),
  };
}

/** The sealed ranges, from what is left of the ledger and from the archive's own copy. `maintain` counts them again. */
export function recoverSealing(marked: RuledRanges, logged: Sealing | undefined, entry: number): Sealing | undefined {
  const lost = unlogged(marked, logged);
  if (!logged && lost.length === 0) return undefined;
  const ranges = joined([...without(logged?.ranges ?? [], lost), ...lost], (a, b) => a.run === b.run);
  const expired = joined([...(logged?.expired ?? []), ...(marked.expired ?? [])]);
  return { ...logged, ranges, expired, voidUntil: logged ? logged.voidUntil : entry, hasGaps: true };
}
