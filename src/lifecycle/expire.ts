import { inSlices } from "../archive/claims.ts";
import { timeColumnOf } from "../archive/definition.ts";
import { type Editing, editArchive } from "../archive/edit.ts";
import { expireAfterOf, isExpired } from "../archive/expiry.ts";
import { writeMarker } from "../archive/seal-marker.ts";
import { endingsOf, lastWholeRun } from "../archive/seals.ts";
import { type ArchiveState, amendState, readState, type SealedRange } from "../archive/state.ts";
import { OWN, subjectOf } from "../archive/statements/subject.ts";
import { command } from "../command.ts";
import { isConfirmed } from "../config/expiry.ts";
import { ColdtierError } from "../errors.ts";
import { BRIEF_SECONDS } from "../lakebase/yielding.ts";
import type { Source } from "../lakets/catalog.ts";
import { readColdness } from "../lakets/cold.ts";
import { boundsOf } from "../lakets/leases.ts";
import { isMirrored, type Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { evict } from "../reheat/evict.ts";
import { join, literal, sql } from "../sql/fragment.ts";
import type { Column } from "../sql/types.ts";
import { count } from "../text.ts";
import { describeRange, describeRanges, ORDINARY_TIMES, type Range } from "../time.ts";
import { total } from "../total.ts";
import { inRange } from "../values/ranges.ts";
import { covers, inOrder, inside, joined, overlaps, without } from "../values/spans.ts";
import { matchShadow } from "../verify/held.ts";
import type { Care } from "./care.ts";
import { counted, type Due, endedSeals, refuseSlips } from "./due.ts";
import { pruneShadow } from "./prune.ts";

export interface Expired {
  /** Chunks that left the archive for good, and their rows. */
  expired: number;
  expiredRows: number;
}

const totalsOf = (due: readonly Due[]): Expired => ({
  expired: due.length,
  expiredRows: total(due, ({ rows }) => rows),
});

const NONE = totalsOf([]);

/**
 * Applies `expire_after` to what was `planned`, if it has been confirmed or `confirms` does so now. `source` is absent
 * where there is no Postgres.
 */
export async function expireChunks(
  care: Care,
  table: string,
  source: Source | undefined,
  { planned, confirms }: { planned: readonly Due[]; confirms: boolean },
): Promise<Expired> {
  const { project, dryRun, now } = care;
  let state = await readState(project, table);
  const after = expireAfterOf(project, state);
  if (after !== undefined) await refuseSlips(care, source, state, after);
  const applies = after !== undefined && (confirms || isConfirmed(after, state.expireAfter, now));
  if (!dryRun) {
    // A longer setting takes the place of the confirmed one, so that going back asks again.
    if (after !== state.expireAfter && (applies || after === undefined))
      state = await amendState(project, state.definition, (current) => ({ ...current, expireAfter: after }));
    await removeExpiring(project, state);
  }
  if (after === undefined) return NONE;
  if (!applies) return askToConfirm(care, state, after, planned);
  if (dryRun) return totalsOf(planned);

  // A chunk that has gained rows since the plan is left for the next pass, whose dry run shows them.
  const sealed = await counted(project, state, await endedSeals(care, state, after));
  const shown = sealed.filter((seal) => {
    const parts = planned.filter((each) => overlaps(each, seal));
    return without([seal], parts).length === 0 && seal.rows <= total(parts, ({ rows }) => rows);
  });
  const cold = source ? await withoutPartitions(care, source, state, shown) : shown;
  const due = source && isMirrored(source) ? await withoutShadowRows(care, source, state, cold) : cold;
  const result = totalsOf(due);
  if (due.length === 0) return result;

  const ranges = joined(due.map(({ from, to }) => ({ from, to })));
  const expiring = await amendState(
    project,
    state.definition,
    (current) => withExpired(current, ranges),
    endingsOf(ranges, "expired"),
  );
  await removeExpiring(project, expiring);
  return result;
}

function withExpired(state: ArchiveState, ranges: readonly Range[]): ArchiveState {
  const { sealing, definition } = state;
  const sealed = joined(sealing?.ranges ?? []);
  if (!sealing || !ranges.every((range) => sealed.some((each) => covers(each, range)))) {
    const message = "A chunk that was due to expire has been restored meanwhile, so none is removed.";
    throw new ColdtierError({ code: "TABLE_BUSY", table: definition.table, message, hint: "Run it again." });
  }
  const and = (earlier: readonly Range[] = []) => joined([...earlier, ...ranges]);
  const cursor = String(state.progress.reached);
  const pieces = [...without(state.forgotten ?? [], ranges), ...ranges.map((range) => ({ ...range, cursor }))];
  // Neighbours join at the later cursor, so that the list stays short.
  const forgotten = joined(pieces).map((range) =>
    ranges.some((each) => overlaps(each, range)) ? { ...range, cursor } : range,
  );
  // The count that was confirmed takes in any late rows that could not be sealed.
  const going = inOrder([
    ...without(sealing.ranges, ranges),
    ...ranges.map((range) => ({ ...range, run: lastWholeRun(state) })),
  ]);
  return {
    ...state,
    forgotten,
    sealing: { ...sealing, ranges: going, expired: and(sealing.expired), expiring: and(sealing.expiring) },
  };
}

/** Only sealed rows go. One that has come since is sealed, and expires, in its turn. */
async function removeExpiring(project: Project, state: ArchiveState): Promise<void> {
  const { definition, sealing } = state;
  const ranges = sealing?.expiring;
  if (!ranges) return;
  await writeMarker(project, state);
  const { archive } = subjectOf(project.config.lakehouse, definition);
  const time = timeColumnOf(definition) as Column;
  const isSealedIn = (range: SealedRange) =>
    sql`${inRange(time, range)} AND coalesce(${OWN.run}, 0) <= ${literal(range.run)}`;
  const merges = inSlices(inside(sealing.ranges, ranges)).map(
    (slice) =>
      ({ once }: Editing) =>
        sql`
      MERGE INTO ${archive} USING ${once}
      ON ${join(slice.map(isSealedIn), "\nOR ")}
      WHEN MATCHED THEN DELETE
    `,
  );
  const span = describeRange({ from: ranges[0]?.from ?? null, to: ranges.at(-1)?.to ?? null });
  await editArchive(project, definition, { purpose: `Sealed rows expire: ${span}.`, merges });
  await amendState(project, state.definition, (now) => {
    const isDone = now.sealing?.expiring?.every((range) => ranges.some((each) => covers(each, range)));
    return now.sealing && isDone ? { ...now, sealing: { ...now.sealing, expiring: undefined } } : now;
  });
}

/** Evicts the leases of these seals, and any that a re-heat has made of an expired range. Late rows put an expiry off. */
async function withoutPartitions(care: Care, source: Source, state: ArchiveState, seals: readonly Due[]) {
  const { project } = care;
  if (seals.length === 0 && !state.sealing?.expired) return [];
  const list = () =>
    inPostgres(project, async (connection) => {
      const { chunks, writable } = await readColdness(connection, source, [ORDINARY_TIMES]);
      const leases = chunks.flatMap((chunk) => (chunk.state === "dropped" && chunk.lease ? boundsOf(chunk.lease) : []));
      return { leases, writable };
    });
  const { leases, writable } = await list();
  const cold = seals.filter((seal) => !writable.some((chunk) => overlaps(chunk, seal)));
  const going = joined<Range>([...cold, ...(state.sealing?.expired ?? [])]);
  const leased = going.filter((range) => leases.some((lease) => overlaps(lease, range)));
  for (const { from, to } of leased)
    await evict(project, { table: source.table, from, to, force: true, wait: `${BRIEF_SECONDS}s` });
  const left = leased.length > 0 ? (await list()).leases : [];
  const held = cold.filter((seal) => left.some((lease) => overlaps(lease, seal)));
  if (held.length > 0 || left.some((lease) => isExpired(state, lease)))
    care.await({ key: "EXPIRY", message: "Expiry waits for a lease that could not be evicted." });
  return cold.filter((seal) => !held.includes(seal));
}

/** Prunes these seals, whatever `prune` says, or the next snapshot would bring their rows back. */
async function withoutShadowRows(care: Care, source: Mirrored, state: ArchiveState, seals: readonly Due[]) {
  const ranges = joined<Range>([...seals, ...(state.sealing?.expired ?? [])]);
  if (ranges.length > 0) await pruneShadow(care, source, { only: ranges });
  const left = (await matchShadow(care.project, source, state, seals)).filter(({ rows }) => rows > 0);
  if (left.length > 0)
    care.await({ key: "EXPIRY", message: "Expiry waits until the shadow's copies have been pruned." });
  return seals.filter((seal) => !left.some(({ range }) => range === seal));
}

function askToConfirm(
  care: Care,
  { definition: { table }, expireAfter }: ArchiveState,
  after: string,
  due: readonly Due[],
) {
  const { project } = care;
  const setting = `\`expire_after: ${after}\` is ${expireAfter ? `shorter than the confirmed ${expireAfter}` : "new"}, and removes nothing until it is confirmed.`;
  const hint = `If it is meant, run \`${command(project, "maintain", table, "--allow-removals")}\`. The archive may be the only copy of what expires.`;
  if (due.length === 0) project.notify({ kind: "warning", table, message: `${setting} ${hint}` });
  else {
    const message = `${setting} It would remove ${count(
      total(due, ({ rows }) => rows),
      "row",
    )} for good, in ${describeRanges(due)}.`;
    care.object({ code: "EXPIRY_UNCONFIRMED", kind: "check", table, message, hint });
  }
  return NONE;
}
