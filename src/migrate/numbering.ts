import type { Feeder } from "../archive/feeder.ts";

/** Columns by their numbers in one shadow. A column whose number is not known is left out. */
export type Numbering = Feeder["columns"];

export const hasNames = (numbering: Numbering, names: readonly string[]) =>
  numbering.length === names.length && numbering.every(({ name }, index) => name === names[index]);

/** The numbers of the columns that a shadow once had, from those that it has `now`. */
export function numberAfresh(names: readonly string[], now: Numbering): Numbering {
  // Numbers are never reused. If the first n all live, they were the columns of any time at which there were n.
  if (now[names.length - 1]?.number === names.length) {
    return names.map((name, index) => ({ ...now[index], name, number: index + 1 }));
  }
  return now.filter(({ name }) => names.includes(name));
}

/**
 * The same for a time between `before` and `now`. A history has its columns in the order of their numbers: those that
 * lived throughout, among them some that have since been dropped, and last the new ones.
 */
export function numberBetween(names: readonly string[], before: Numbering, now: Numbering): Numbering {
  if (hasNames(now, names)) return now;
  const present = (number: number | undefined) => now.find((column) => column.number === number);
  const isCalled = (old: Numbering[number] | undefined, name: string | undefined) =>
    name !== undefined && (old?.name === name || present(old?.number)?.name === name);
  const anyDropped = before.some(({ number }) => !present(number));

  const numbered: Numbering = [];
  for (const [index, old] of before.entries()) {
    const name = names[numbered.length];
    const survivors = before.slice(index + 1).filter(({ number }) => present(number));
    if (present(old.number)) {
      if (name === undefined || (anyDropped && !isCalled(old, name))) return [];
      numbered.push({ ...old, name });
    } else if (name === old.name && names.length - numbered.length > survivors.length) numbered.push(old);
  }
  const added = now.filter(({ number }) => before.every((old) => old.number < number));
  const rest = names.slice(numbered.length);
  if (!anyDropped && added.every(({ number }, index) => number === (before.at(-1)?.number ?? 0) + index + 1)) {
    return [
      ...numbered,
      ...added.slice(0, rest.length).map((column, index) => ({ ...column, name: rest[index] ?? "" })),
    ];
  }
  return [...numbered, ...added.filter(({ name }) => rest.includes(name))];
}
