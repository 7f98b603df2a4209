import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { sameName, suggestion } from "../text.ts";
import type { Histories } from "./discover.ts";
import { type Arrivals, readSpan } from "./inspect.ts";

export interface Candidate {
  name: string;
  /** Undefined if it is empty, or if it is the only candidate and was not looked at. */
  span?: Arrivals | undefined;
}

export interface Choice {
  history: string;
  /** The candidates that stopped before the chosen one began, oldest first. */
  earlier: string[];
  /** `history:` names a table that has older events than another candidate. */
  isStale: boolean;
  warnings: string[];
}

export async function examineCandidates(project: Project, { candidates }: Histories): Promise<Candidate[]> {
  const lakehouse = await project.lakehouse();
  const { historySchema } = project.config.lakehouse;
  const examined: Candidate[] = [];
  for (const name of candidates) {
    const span = candidates.length > 1 ? await readSpan(lakehouse, { table: { ...historySchema, name } }) : undefined;
    examined.push({ name, span });
  }
  return examined;
}

/** The one that `history:` names, else the one that was last written to. `deployed` is the one that the archive reads. */
export function chooseHistory(
  project: Project,
  table: string,
  examined: readonly Candidate[],
  deployed?: string,
): Choice {
  const pinned = project.config.tables.get(table)?.history;
  // An empty snapshot has no event to show that it is newer than the histories that the archive has left.
  const emptied = examined.findIndex(({ name, span }) => !span && sameName(name, deployed ?? ""));
  const eligible = examined.filter(({ name }, index) => index >= emptied || sameName(name, pinned ?? ""));
  return pickHistory(project, table, eligible, pinned, emptied < 0 ? eligible.at(-1) : examined[emptied]);
}

function pickHistory(
  project: Project,
  table: string,
  candidates: readonly Candidate[],
  pinned: string | undefined,
  ifAllEmpty: Candidate | undefined,
): Choice {
  const written = candidates
    .flatMap(({ name, span }) => (span ? [{ name, ...span }] : []))
    .sort((a, b) => Number(a.last > b.last) - Number(a.last < b.last));
  const newest = written.at(-1);
  const chosen = candidates.find(({ name }) => sameName(name, pinned ?? newest?.name ?? ifAllEmpty?.name ?? ""));
  if (!chosen) {
    const names = candidates.map(({ name }) => name);
    throw new ColdtierError({
      code: "HISTORY_NOT_FOUND",
      kind: "usage",
      table,
      message: `\`history:\` names ${pinned}, which is not in history_schema.${suggestion(pinned ?? "", names)}`,
      hint: `Name one of ${names.join(", ")}, or remove \`history:\`.`,
    });
  }

  const others = written.filter(({ name }) => name !== chosen.name);
  const earlier = others.filter(({ last }) => !chosen.span || last < chosen.span.first).map(({ name }) => name);
  if (!pinned && earlier.length < others.length) {
    const spans = written.map(({ name, first, last }) => `${name} (${first} to ${last})`).join(" and ");
    throw new ColdtierError({
      code: "HISTORY_AMBIGUOUS",
      kind: "usage",
      table,
      message: `Several histories were written over the same period: ${spans}. They may belong to tables in different schemas.`,
      hint: `Name the right one under tables.${table}, as in \`history: ${chosen.name}\`.`,
    });
  }

  const warnings = [];
  const isStale = newest !== undefined && newest.name !== chosen.name;
  if (isStale) {
    warnings.push(
      `\`history:\` names ${chosen.name}, which may be stale: ${newest.name} has newer events (to ${newest.last}). ` +
        `If the feed has moved, change or remove \`history:\` and run \`${command(project, "deploy-views", table)}\`.`,
    );
  }
  for (const { name, span } of candidates.slice(candidates.indexOf(chosen) + 1)) {
    if (!span) warnings.push(`${name} is still empty, so ${chosen.name} stays in use. The feed may be moving to it.`);
  }
  return { history: chosen.name, earlier, isStale, warnings };
}
