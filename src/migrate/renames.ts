import type { Definition } from "../archive/definition.ts";
import { type Declared, laterNames } from "../archive/names.ts";
import { sameName } from "../text.ts";
import type { Numbering } from "./numbering.ts";

type Column = Definition["columns"][number];

/** For each name in a new history, the column that it had been. A name that is left out is a new column's. */
export type Matches = ReadonlyMap<string, Column>;

export interface Clues {
  /** The columns' numbers before and after, in one and the same shadow. */
  before?: Numbering | undefined;
  after?: Numbering | undefined;
  declared?: Declared | undefined;
}

export const isCycle = (declared: Declared, from: string) =>
  laterNames(declared, from).some((name) => sameName(name, from));

/** Whether some column has had the name `from`, and later the name `to`. */
export function isApplied(columns: readonly Column[], from: string, to: string): boolean {
  return columns.some(({ name, formerly = [] }) => {
    const at = formerly.findIndex((each) => sameName(each, from));
    return at >= 0 && [...formerly.slice(at + 1), name].some((each) => sameName(each, to));
  });
}

/** Takes items out until each of the rest is valid among the rest. */
export function consistent<T>(items: readonly T[], isValid: (item: T, among: readonly T[]) => boolean): readonly T[] {
  const rest = items.filter((item) => isValid(item, items));
  return rest.length === items.length ? rest : consistent(rest, isValid);
}

/** Postgres' numbers count first, then what is declared, then the names. `dropped` are those that Postgres says so of. */
export function matchColumns(
  { columns, time }: Pick<Definition, "columns" | "time">,
  names: readonly string[],
  { before = [], after = [], declared = {} }: Clues,
): { matches: Matches; dropped: ReadonlySet<Column> } {
  const matches = new Map<string, Column>();
  const dropped = new Set<Column>();
  for (const column of columns) {
    const number = before.find(({ name }) => name === column.name)?.number;
    const name = after.find((each) => each.number === number)?.name;
    if (name !== undefined) matches.set(name, column);
    else if (number !== undefined && after.length === names.length) dropped.add(column);
  }
  const placed = new Set(matches.values());
  const pair = (column: Column, name: string | undefined) => {
    if (name === undefined || matches.has(name) || placed.has(column)) return;
    matches.set(name, column);
    placed.add(column);
  };
  for (const { from, to } of declaredRenames(columns, names, declared)) pair(from, to);
  // Rows are never matched without their time, so a time column that was added again counts as the same.
  for (const column of columns.filter((each) => !dropped.has(each) || each.name === time)) {
    pair(
      column,
      names.find((name) => sameName(name, column.name)),
    );
  }
  return { matches, dropped };
}

/** The declarations that fit this change of columns. One may stand in the file long before its time, and long after. */
function declaredRenames(columns: readonly Column[], names: readonly string[], declared: Declared) {
  const had = (wanted: string) => columns.find(({ name }) => sameName(name, wanted));
  const placeOf = (wanted: string) => names.findIndex((name) => sameName(name, wanted));
  const candidates = columns.flatMap((from) => {
    const to = names[placeOf(laterNames(declared, from.name).find((name) => placeOf(name) >= 0 || had(name)) ?? "")];
    return to === undefined || sameName(to, from.name) || isApplied(columns, from.name, to) ? [] : [{ from, to }];
  });
  // A rename keeps a column's place, so a swap shows in the order of the names.
  const swapped = candidates.filter(({ from }) => isCycle(declared, from.name)).map(({ from }) => placeOf(from.name));
  const inOrder = swapped.every((place, index) => place > (swapped[index - 1] ?? -1));

  return consistent(candidates, ({ from, to }, among) => {
    const stays = placeOf(from.name) >= 0;
    if (stays && had(to) && isCycle(declared, from.name) && inOrder) return false;
    const displaced = had(to);
    const isReplaced =
      displaced && displaced.since <= from.since && (!stays || columns.indexOf(from) < columns.indexOf(displaced));
    const isFree = !displaced || isReplaced || among.some((other) => other.from === displaced);
    // A column that is added under the old name comes after the one that gave it up.
    const isVacated =
      !stays || among.some((other) => sameName(other.to, from.name)) || placeOf(to) < placeOf(from.name);
    return isFree && isVacated;
  });
}
