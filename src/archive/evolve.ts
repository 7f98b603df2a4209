import type { HistoryShape } from "../history/inspect.ts";
import { widens } from "../sql/types.ts";
import { sameName } from "../text.ts";
import type { Definition } from "./definition.ts";

type Lineage = Pick<Definition, "generation" | "columns" | "retired">;

export const NO_LINEAGE: Lineage = { generation: 0, columns: [], retired: [] };

/** The archive's columns once a history of this shape has begun to feed it. */
export function nextGeneration(previous: Lineage, shape: HistoryShape): Lineage {
  const generation = previous.generation + 1;
  const continued = (old: Definition["columns"][number]) =>
    shape.columns.find(({ name, type }) => sameName(name, old.name) && (type === old.type || widens(old.type, type)));

  const columns = shape.columns.map((column) => ({
    ...column,
    since: previous.columns.find((old) => continued(old) === column)?.since ?? generation,
  }));
  const leaving = previous.columns
    .filter((old) => !continued(old))
    .map((old) => ({ ...old, was: old.name, until: generation }));

  const taken = [...columns, ...previous.retired, ...leaving].map(({ name }) => name);
  const retired = [...previous.retired, ...leaving].map((column) => {
    if (!columns.some(({ name }) => sameName(name, column.name))) return column;
    let version = 1;
    while (taken.some((name) => sameName(name, `${column.name}__v${version}`))) version++;
    return { ...column, name: `${column.name}__v${version}` };
  });
  return { generation, columns, retired };
}

/** The name that a retired column had before `nextGeneration` last moved it aside. */
export function formerName(name: string): string {
  return name.replace(/__v\d+$/, "");
}

export function hasShape(definition: Definition, { system, timestampType, columns }: HistoryShape): boolean {
  return (
    definition.system === system &&
    definition.timestampType === timestampType &&
    definition.columns.length === columns.length &&
    definition.columns.every(({ name, type }, index) => name === columns[index]?.name && type === columns[index].type)
  );
}

/** What happens to each column from one definition to the next, in words. */
export function describeColumnChanges(previous: Lineage, next: Lineage): string[] {
  const changes = next.columns.flatMap(({ name, type, since }) => {
    const old = previous.columns.find((column) => sameName(column.name, name));
    if (since < next.generation) return old && old.type !== type ? [`widen ${name} from ${old.type} to ${type}`] : [];
    const aside = next.retired.findLast((column) => sameName(formerName(column.name), name));
    const kept = aside ? `, and keep its old ${aside.type} values in ${aside.name}` : "";
    return [`add the column ${name} ${type}${kept}`];
  });
  const dropped = previous.columns.filter(({ name }) => !next.columns.some((column) => sameName(column.name, name)));
  return [...changes, ...dropped.map(({ name }) => `keep the dropped column ${name}, with its values`)];
}
