import type { Config } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { sameName } from "../text.ts";
import { startTheFeed } from "./feed-advice.ts";

export type TableKind = "chronotable" | "rollup" | "plain";

/** The history tables that could be feeding one table. */
export interface Histories {
  table: string;
  kind: TableKind;
  /** In the order of their suffixes, after them the one that `history:` names if it has another form. */
  candidates: string[];
}

const HISTORY_NAME = /^lb_(_shadow_)?(.+)_history(?:_(\d+))?$/is;

function parseHistoryName(name: string): { table: string; kind: TableKind; suffix: number } | undefined {
  const [, shadow, source, suffix] = HISTORY_NAME.exec(name) ?? [];
  if (source === undefined) return undefined;
  const table = source.toLowerCase();
  return { table, kind: shadow ? shadowKind(table) : "plain", suffix: Number(suffix ?? 0) };
}

const shadowKind = (table: string): TableKind => (table.startsWith("rollup_") ? "rollup" : "chronotable");

/** The tables that the configuration covers and that have a history, by name. Undefined before the feed has made its schema. */
export async function findHistories(project: Project): Promise<Map<string, Histories> | undefined> {
  const names = await (await project.lakehouse()).list(project.config.lakehouse.historySchema);
  return names && groupHistories(names, project.config);
}

/** The same, for work that needs that schema. */
export async function discoverHistories(project: Project): Promise<Map<string, Histories>> {
  const histories = await findHistories(project);
  if (histories) return histories;
  throw new ColdtierError({
    code: "HISTORY_SCHEMA_NOT_FOUND",
    kind: "usage",
    message: `There is no schema ${displayName(project.config.lakehouse.historySchema)}, or these credentials cannot see it.`,
    hint: `Set lakehouse.history_schema to the schema that the change feed writes to. If there is no feed yet: ${startTheFeed(project.config)}`,
  });
}

export function groupHistories(
  names: readonly string[],
  { tables, exclude }: Pick<Config, "tables" | "exclude">,
): Map<string, Histories> {
  const parsed = names
    .flatMap((name) => {
      const parts = parseHistoryName(name);
      return parts ? [{ name, ...parts }] : [];
    })
    .sort((a, b) => a.suffix - b.suffix);
  // A history that the configuration gives to another table is no candidate for the one that its name suggests.
  const available = parsed.filter(
    ({ name, table }) => ![...tables].some(([other, { history }]) => other !== table && sameName(history ?? "", name)),
  );
  const shadows = available.filter(({ kind }) => kind !== "plain").map(({ table }) => table);

  const found = new Map<string, Histories>();
  for (const table of [...new Set([...shadows, ...tables.keys()])].sort()) {
    if (exclude.includes(table)) continue;
    const pinned = names.find((name) => sameName(name, tables.get(table)?.history ?? ""));
    const isPlain = pinned ? parseHistoryName(pinned)?.kind === "plain" : !shadows.includes(table);
    const own = available.filter((each) => each.table === table && (each.kind === "plain") === isPlain);
    const candidates = [...new Set([...own.map(({ name }) => name), ...(pinned ? [pinned] : [])])];
    if (candidates.length > 0) found.set(table, { table, kind: isPlain ? "plain" : shadowKind(table), candidates });
  }
  return found;
}
