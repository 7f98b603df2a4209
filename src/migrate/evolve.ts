import type { Definition } from "../archive/definition.ts";
import type { HistoryShape } from "../history/inspect.ts";
import { type ColumnType, isTemporal, widens } from "../sql/types.ts";
import { sameName } from "../text.ts";
import { type Matches, matchColumns } from "./renames.ts";
import type { Reshape } from "./reshape.ts";

export type Lineage = Pick<Definition, "generation" | "columns" | "retired" | "time">;
type Column = Lineage["columns"][number];

export const NO_LINEAGE: Lineage = { generation: 0, columns: [], retired: [] };

/** A definition's successor, what the archive needs to follow it, and that in words. */
export interface Evolved<T extends Lineage = Definition> {
  definition: T;
  reshape: Reshape;
  steps: string[];
}

export const withFill = (fill: Column["fill"]) => (fill === undefined ? {} : { fill });

export const holdsValuesOf = (from: ColumnType, to: ColumnType) => from === to || widens(from, to);

/** The archive's columns once a history of this shape has begun to feed it. */
export function nextGeneration(
  previous: Lineage,
  shape: HistoryShape,
  matches: Matches = byName(previous, shape),
  respelled: readonly string[] = [],
  fills: ReadonlyMap<string, string> = new Map(),
): Evolved<Lineage> {
  const generation = previous.generation + 1;
  const fates = shape.columns.map(({ name, type }) => {
    const old = matches.get(name);
    const isTime = old !== undefined && old.name === previous.time && isTemporal(type);
    const goesOn = old && holdsValuesOf(old.type, type) && (isTime || !respelled.some((each) => sameName(each, name)));
    const formerly = old && !sameName(old.name, name) ? [...(old.formerly ?? []), old.name] : old?.formerly;
    const since = old && (goesOn || isTime) ? old.since : generation;
    const fill = old || generation === 1 ? (goesOn ? old?.fill : undefined) : (fills.get(name) ?? null);
    return { old, goesOn, isTime, column: { name, type, since, ...(formerly && { formerly }), ...withFill(fill) } };
  });
  const columns = fates.map(({ column }) => column);
  const leaving = previous.columns.filter((column) => !fates.some(({ old, goesOn }) => goesOn && old === column));
  const { retired, renames } = retire(previous, leaving, columns, generation);
  const keptAs = (old: Column) => retired[previous.retired.length + leaving.indexOf(old)]?.name ?? old.name;

  const reshape: Reshape = { renames, fills: [] };
  const steps: string[] = [];
  for (const { old, goesOn, isTime, column } of fates) {
    const { name, type } = column;
    if (old && goesOn) {
      if (!sameName(old.name, name)) {
        reshape.renames.push({ from: old.name, to: name });
        steps.push(`rename ${old.name} to ${name}`);
      }
      if (old.type !== type) steps.push(`widen ${name} from ${old.type} to ${type}`);
    } else if (old && isTime) {
      reshape.fills.push({ from: keptAs(old), to: name });
      steps.push(`convert ${name} to ${type} in UTC, and keep its old ${old.type} values in ${keptAs(old)}`);
    } else {
      const moved = renames.find(({ from }) => sameName(from, name))?.to;
      const aside = retired.find((each) => each.name === (old ? keptAs(old) : moved));
      const kept = aside ? `, and keep its old ${aside.type} values in ${aside.name}` : "";
      steps.push(`add the column ${name} ${type}${kept}`);
    }
  }
  for (const old of leaving.filter((column) => !fates.some((fate) => fate.old === column))) {
    steps.push(
      `keep the dropped column ${old.name}, with its values${keptAs(old) === old.name ? "" : `, as ${keptAs(old)}`}`,
    );
  }
  const time = fates.find(({ isTime }) => isTime)?.column.name;
  return { definition: { generation, columns, retired, time }, reshape, steps };
}

function byName(previous: Lineage, { columns }: HistoryShape): Matches {
  const names = columns.map(({ name }) => name);
  return matchColumns(previous, names, {}).matches;
}

/** Adds `leaving` to the retired columns, and moves aside those whose names `columns` need. */
function retire(previous: Lineage, leaving: readonly Column[], columns: readonly Column[], until: number) {
  const all = [
    ...previous.retired,
    ...leaving.map(({ name, type, since, formerly, fill }) => ({
      name,
      type,
      was: name,
      since,
      until,
      ...(formerly && { formerly }),
      ...withFill(fill),
    })),
  ];
  const taken = [...columns, ...all].map(({ name }) => name);
  const renames: Reshape["renames"] = [];
  const retired = all.map((column) => {
    if (!columns.some(({ name }) => sameName(name, column.name))) return column;
    let version = 1;
    while (taken.some((name) => sameName(name, `${column.name}__v${version}`))) version++;
    renames.push({ from: column.name, to: `${column.name}__v${version}` });
    return { ...column, name: `${column.name}__v${version}` };
  });
  return { retired, renames };
}

/** Retires columns as of the present generation's start. `leaving` has the types that the archive gives them. */
export function retireNow(previous: Definition, leaving: readonly Column[]): Evolved {
  const { generation } = previous;
  const columns = previous.columns.map((column) =>
    leaving.some(({ name }) => name === column.name) ? { ...column, since: generation, fill: undefined } : column,
  );
  const { retired, renames } = retire(previous, leaving, columns, generation);
  return {
    definition: { ...previous, columns, retired },
    reshape: { renames, fills: renames.map(({ from, to }) => ({ from: to, to: from, since: generation })) },
    steps: renames.map(({ from, to }) => `begin the column ${from} anew, keep its old values in ${to}, and recompute`),
  };
}
