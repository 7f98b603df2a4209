import type { Definition } from "../archive/definition.ts";
import { type Declared, findColumn, laterNames } from "../archive/names.ts";
import { isTemporal } from "../sql/types.ts";
import { sameName } from "../text.ts";
import { type Evolved, holdsValuesOf } from "./evolve.ts";
import { consistent, isApplied, isCycle } from "./renames.ts";

type Column = Definition["columns"][number];
type Retired = Definition["retired"][number];

const isRetired = (column: Column | Retired): column is Retired => "until" in column;
const isCalled = ({ name, was }: Retired, wanted: string) => sameName(was, wanted) || sameName(name, wanted);

/** The declarations that have yet to be applied, each with the present column that it leads to. */
function pending({ columns }: Definition, declared: Declared) {
  return Object.keys(declared).flatMap((old) => {
    const [to] = laterNames(declared, old).flatMap((name) => findColumn(columns, name) ?? []);
    return !to || sameName(old, to.name) || isApplied(columns, old, to.name) ? [] : [{ old, to }];
  });
}

const fits = (from: Column, to: Column, { time }: Definition) =>
  holdsValuesOf(from.type, to.type) || (to.name === time && isTemporal(from.type));

const joined = (from: Column, to: Column, old: string, born: boolean): Column => ({
  ...to,
  since: from.since,
  fill: from.fill,
  formerly: [...(from.formerly ?? []), old, ...(born ? (to.formerly ?? []) : [])],
});

/** Mends the latest migration that took a declared rename for a drop and an add. Undefined if there is none. */
export function rejoin(definition: Definition, declared: Declared): Evolved | undefined {
  const { columns, retired } = definition;
  for (const generation of [...new Set(columns.map(({ since }) => since))].sort((a, b) => b - a)) {
    const candidates = pending(definition, declared).flatMap(({ old, to }) => {
      const from =
        retired.find((column) => column.until === generation && isCalled(column, old)) ??
        columns.find(({ name, since }) => since < generation && sameName(name, old) && !isCycle(declared, old));
      return from && from !== to && fits(from, to, definition) ? [{ old, from, to }] : [];
    });
    // In a chain, or where the old name was added again, a present column began with another one's values.
    const pairs = consistent(candidates, ({ from, to }, among) => {
      const isFree = to.since === generation || among.some((other) => other.from === to);
      const isVacated =
        isRetired(from) || among.some((other) => other.to === from) || columns.indexOf(to) < columns.indexOf(from);
      return isFree && isVacated && among.find((other) => other.to === to)?.from === from;
    });
    if (pairs.length === 0) continue;

    const emptied = pairs.flatMap(({ from, to }) =>
      isRetired(from) && holdsValuesOf(from.type, to.type) ? [from] : [],
    );
    const mended = columns.map((column) => {
      const pair = pairs.find(({ to }) => to === column);
      if (pair) return joined(pair.from, column, pair.old, column.since === generation);
      return pairs.some(({ from }) => from === column)
        ? { name: column.name, type: column.type, since: generation, fill: null }
        : column;
    });
    const moves = pairs.map(({ from, to }) => ({ from: from.name, to: to.name }));
    return {
      definition: { ...definition, columns: mended, retired: retired.filter((column) => !emptied.includes(column)) },
      reshape: { renames: [], fills: [], rejoin: { generation, moves, emptied: emptied.map(({ name }) => name) } },
      steps: moves.map(({ from, to }) => `move the archived values of ${from} to ${to}, and recompute`),
    };
  }
  return undefined;
}

/**
 * Follows a rename that was made in two migrations: a column was added, and the old one dropped. Rows from before the
 * new column get the old one's values.
 */
export function absorb(definition: Definition, declared: Declared): Evolved {
  const pairs = pending(definition, declared).flatMap(({ old, to }) => {
    const from = definition.retired.findLast((column) => isCalled(column, old) && column.since < to.since);
    return from && from.until !== to.since && fits(from, to, definition) ? [{ old, from, to }] : [];
  });
  const columns = definition.columns.map((column) => {
    const pair = pairs.find(({ to }) => to === column);
    return pair ? joined(pair.from, column, pair.old, true) : column;
  });
  return {
    definition: { ...definition, columns },
    reshape: { renames: [], fills: pairs.map(({ from, to }) => ({ from: from.name, to: to.name, until: to.since })) },
    steps: pairs.map(({ from, to }) => `fill ${to.name} from ${from.name}, in the rows that are older than it`),
  };
}

/** Warnings for the declarations that can mend nothing, as the new column cannot hold the old one's values. */
export function unfitRenames(definition: Definition, declared: Declared): string[] {
  return pending(definition, declared).flatMap(({ old, to }) => {
    const from = definition.retired.findLast((column) => isCalled(column, old) && column.since < to.since);
    if (!from || fits(from, to, definition)) return [];
    return [`${to.name} is ${to.type}, so the ${from.type} values from before its rename stay in ${from.name}.`];
  });
}
