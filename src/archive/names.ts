import { sameName } from "../text.ts";

/** `renamed` in the configuration: new names by old. */
export type Declared = Readonly<Record<string, string>>;

const newNameOf = (declared: Declared, name: string) =>
  Object.entries(declared).find(([from]) => sameName(from, name))?.[1];

/** The names that `from` is declared to take, one after the other. */
export function laterNames(declared: Declared, from: string): string[] {
  const names: string[] = [];
  for (let name = newNameOf(declared, from); name && !names.includes(name); name = newNameOf(declared, name)) {
    names.push(name);
  }
  return names;
}

/** The column that has this name, else the one that had it. */
export function findColumn<T extends { name: string; formerly?: string[] | undefined }>(
  columns: readonly T[],
  wanted: string,
) {
  return (
    columns.find(({ name }) => sameName(name, wanted)) ??
    columns.findLast(({ formerly }) => formerly?.some((name) => sameName(name, wanted)))
  );
}
