import { settingsOf } from "../config/config.ts";
import { dueAt, horizonOf, isConfirmed, isUnderRetention, NEVER } from "../config/expiry.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { describeRange, type Range } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { inOrder, inside, overlaps, without } from "../values/spans.ts";
import { readClock } from "./clock.ts";
import type { Definition } from "./definition.ts";
import { readSeals } from "./seals.ts";
import type { ArchiveState } from "./state.ts";

export const expiredIn = ({ sealing }: ArchiveState, range: OpenRange) => inside(sealing?.expired ?? [], [range]);

export const isExpired = ({ sealing }: ArchiveState, range: OpenRange) =>
  (sealing?.expired ?? []).some((each) => overlaps(each, range));

/** A sentence on the part of a range that has expired, if any has. */
export function describeExpired(state: ArchiveState, range: OpenRange): string | undefined {
  const parts = expiredIn(state, range).map(describeRange);
  if (parts.length === 0) return undefined;
  const more =
    parts.length > 1 ? `, and so ${parts.length > 2 ? "have" : "has"} ${count(parts.length - 1, "later range")}` : "";
  return `The range ${parts[0]} has expired${more}: the archive no longer has its rows.`;
}

/** Only a ChronoTable has seals, and so an expiry. */
export function expireAfterOf({ config }: Project, { definition }: ArchiveState): string | undefined {
  const { expireAfter } = settingsOf(config, definition);
  return definition.kind === "chronotable" && expireAfter !== NEVER ? expireAfter : undefined;
}

/** The table's retention in seconds, if the setting is under it. Both the configuration's and LakeTS' count. */
export function undercutRetention({ config }: Project, definition: Definition, after: string, now: Date) {
  const seconds = Math.max(settingsOf(config, definition).retentionSeconds ?? 0, definition.policySeconds ?? 0);
  return isUnderRetention(after, seconds, now) ? seconds : undefined;
}

const isInForce = (project: Project, state: ArchiveState, after: string, now: Date) =>
  isConfirmed(after, state.expireAfter, now) && !undercutRetention(project, state.definition, after, now);

/** Whether the setting of today, as confirmed, gives up any row of this range. It may have been lengthened since it expired. */
export function isPastExpiry(project: Project, state: ArchiveState, { to }: Range, now: Date): boolean {
  const after = expireAfterOf(project, state);
  return after !== undefined && isInForce(project, state, after, now) && to <= horizonOf(after, now);
}

export interface Expiry {
  after: string;
  /** False until `maintain --allow-removals` has been run with it, and while it is under the table's retention. */
  confirmed: boolean;
  /** The oldest sealed chunk, and when it is due. */
  next: (Range & { rows: number; dueAt: string }) | null;
}

/** Null without `expire_after`. */
export async function readExpiry(project: Project, state: ArchiveState): Promise<Expiry | null> {
  const after = expireAfterOf(project, state);
  if (after === undefined) return null;
  const [oldest] = without(state.sealing?.ranges ?? [], state.sealing?.expired ?? []);
  const [seal] = oldest ? inOrder(await readSeals(project, state, { to: oldest.to })) : [];
  return {
    after,
    confirmed: isInForce(project, state, after, await readClock(project, false)),
    next: seal ? { from: seal.from, to: seal.to, rows: seal.rows, dueAt: dueAt(after, seal.to) } : null,
  };
}
