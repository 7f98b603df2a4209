import { settingsOf } from "../config/config.ts";
import { dueAt, horizonOf, isConfirmed } from "../config/expiry.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { describeRange, type Range } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { inOrder, inside, overlaps, without } from "../values/spans.ts";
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
export const expireAfterOf = ({ config }: Project, { definition }: ArchiveState) =>
  definition.kind === "chronotable" ? settingsOf(config, definition).expireAfter : undefined;

/** Whether the setting of today, as confirmed, gives up any row of this range. It may have been lengthened since it expired. */
export function isPastExpiry(project: Project, state: ArchiveState, { to }: Range): boolean {
  const after = expireAfterOf(project, state);
  return after !== undefined && isConfirmed(after, state.expireAfter) && to <= horizonOf(after);
}

export interface Expiry {
  after: string;
  /** False until `maintain --allow-removals` has been run with it. */
  confirmed: boolean;
  /** The oldest sealed chunk, and when it is due. */
  next: (Range & { rows: number; dueAt: string }) | null;
}

/** Null without `expire_after`. */
export async function readExpiry(project: Project, state: ArchiveState): Promise<Expiry | null> {
  const after = expireAfterOf(project, state);
  if (after === undefined) return null;
  const [oldest] = without(state.sealing?.ranges ?? [], state.sealing?.expired ?? []);
  const [seal] = oldest ? inOrder(await readSeals(project, state, { to: `${oldest.from}~` })) : [];
  return {
    after,
    confirmed: isConfirmed(after, state.expireAfter),
    next: seal ? { from: seal.from, to: seal.to, rows: seal.rows, dueAt: dueAt(after, seal.to) } : null,
  };
}
