import { takeCensus } from "../archive/claims.ts";
import { expireAfterOf, undercutRetention } from "../archive/expiry.ts";
import { readSeals } from "../archive/seals.ts";
import { type ArchiveState, deployedTables } from "../archive/state.ts";
import { horizonOf } from "../config/expiry.ts";
import { formatDuration } from "../duration.ts";
import { ColdtierError } from "../errors.ts";
import { listSources, type Source } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { Range } from "../time.ts";
import { inOrder } from "../values/spans.ts";
import type { Care } from "./care.ts";
import { findUnsealed } from "./unsealed.ts";

// What an expiry may remove.

/** A cold chunk, and the rows that the archive has there. */
export interface Due extends Range {
  rows: number;
}

/**
 * The most that a pass may expire, with the chunks that it has yet to seal. It is fixed before the pass changes anything,
 * so that a dry run shows the same.
 */
export async function findDue(care: Care, source: Source | undefined, state: ArchiveState): Promise<Due[]> {
  const after = expireAfterOf(care.project, state);
  if (after === undefined) return [];
  const { fresh = [], isCold = () => true } = source ? await findUnsealed(care, source, state) : {};
  const unsealed = fresh.filter(({ to }) => to <= horizonOf(after, care.now));
  return counted(care.project, state, inOrder([...(await endedSeals(care, state, after)), ...unsealed]).filter(isCold));
}

export async function endedSeals({ project, now }: Care, state: ArchiveState, after: string): Promise<Range[]> {
  const horizon = horizonOf(after, now);
  return inOrder(await readSeals(project, state, { to: horizon })).filter(({ to }) => to <= horizon);
}

export async function counted(
  project: Project,
  { definition }: ArchiveState,
  ranges: readonly Range[],
): Promise<Due[]> {
  const census = await takeCensus(project, definition, ranges);
  return ranges.map(({ from, to }, index) => ({ from, to, rows: Number(census[index]?.rows) }));
}

/** Fails where the setting that applies to a table cannot be the one that was meant. */
export async function refuseSlips(
  { project, now }: Care,
  source: Source | undefined,
  { definition }: ArchiveState,
  after: string,
) {
  const { table } = definition;
  const refuse = (cause: string, hint: string) =>
    new ColdtierError({ code: "EXPIRY_REFUSED", kind: "usage", table, message: `${cause} Nothing expires.`, hint });
  // A dry run has not recorded the policy.
  const policySeconds = source ? source.retention?.seconds : definition.policySeconds;
  const retention = undercutRetention(project, { ...definition, policySeconds }, after, now);
  if (retention) {
    const cause = `\`expire_after: ${after}\` is under the table's retention, ${formatDuration(retention)}, so rows would leave the archive as soon as they leave Postgres.`;
    throw refuse(cause, "Lengthen it, or shorten the retention first.");
  }

  // Under a misspelt name, a table's own setting would give way to the default.
  const { tables, exclude, lakebase } = project.config;
  const others = [...tables].flatMap(([name, { expireAfter }]) => (expireAfter && !exclude.includes(name) ? name : []));
  if (others.length === 0 || others.includes(table)) return;
  const sources = lakebase ? await inPostgres(project, listSources) : [];
  const known = [...(await deployedTables(project)), ...sources.map((each) => each.table)];
  const stray = others.find((name) => !known.includes(name));
  if (stray === undefined) return;
  const cause = `It takes the default \`expire_after: ${after}\`, while another is set for ${stray}, and there is no such table.`;
  throw refuse(cause, "Correct that name under `tables`, or add it to `exclude`.");
}
