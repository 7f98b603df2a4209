import type { Definition } from "../archive/definition.ts";
import type { Feeder, Traces } from "../archive/feeder.ts";
import type { ArchiveState } from "../archive/state.ts";
import type { Arrivals } from "../history/inspect.ts";
import type { Source } from "../lakets/catalog.ts";
import { isoTime } from "../time.ts";
import { hasNames, type Numbering, numberAfresh, numberBetween } from "./numbering.ts";

// A column's identity is its number in the ChronoTable. With its type there, that tells a rename and a retype whatever
// becomes of the shadow.

type Traced = Traces["columns"][number];

/** What Postgres has now. */
export interface Present {
  source: Source | undefined;
  /** The shadow's columns, if it is the one that the history is of. */
  shadow: Feeder["columns"] | undefined;
  /** When that history's events arrived. */
  span?: Pick<Arrivals, "first"> | undefined;
}

const called = <T extends { name: string }>(columns: readonly T[] | undefined, wanted: string | undefined) =>
  columns?.find(({ name }) => name === wanted);

/** An archive that has none yet knows the types that its shadow had. */
export function tracesOf({ definition, traces, feeder }: ArchiveState): Traces {
  const columns = definition.columns.map(({ name }) => ({
    name,
    type: called(feeder?.columns, name)?.type,
    ...called(traces?.columns, name),
  }));
  return { oid: traces?.oid, columns };
}

/** A database from a backup may have given the number of a column that was added since to another. */
export function withoutLaterNumbers(traces: Traces, { columns }: Definition): Traces {
  const isEarly = ({ name }: Traced) => called(columns, name)?.since === 1;
  return { ...traces, columns: traces.columns.map((each) => (isEarly(each) ? each : { ...each, number: undefined })) };
}

/** The table's numbers for the traced columns, and for those of a later history. */
export function numbersInTable(traces: Traces | undefined, source: Source | undefined, names: readonly string[]) {
  if (!traces || !source || traces.oid !== source.oid) return {};
  const before = traces.columns.flatMap(({ name, number }) => (number === undefined ? [] : { name, number }));
  const isWhole = before.length === traces.columns.length;
  const after = isWhole || hasNames(source.columns, names) ? numberBetween(names, before, source.columns) : [];
  // A shadow that was altered by hand may have its new columns in another order than the table.
  const isSure = ({ name, number }: (typeof after)[number]) =>
    before.some((old) => old.number === number) || (called(source.columns, name)?.number ?? number) === number;
  return { before, after: after.filter(isSure) };
}

/** A text's greatest length changes no value. */
const kindOf = (type: string) => type.replace(/^character varying(\(\d+\))?/, "text");

/** Whether Postgres has another type for a column by now. */
export function hasNewType(
  traces: Traces | undefined,
  { source, shadow }: Present,
  was: string,
  name: string,
): boolean {
  const before = called(traces?.columns, was)?.type;
  const now = (shadow ? called(shadow, name) : called(source?.columns, name))?.type;
  return before !== undefined && now !== undefined && kindOf(before) !== kindOf(now);
}

/** Also true for a new type that the last snapshot did not show, as that may have been from just before it. */
export const isRetyped = (traces: Traces | undefined, now: Present, was: string, name: string) =>
  hasNewType(traces, now, was, name) || Boolean(called(traces?.columns, was)?.isUnseen);

export const isUnwitnessed = (traces: Traces | undefined, name: string) =>
  Boolean(called(traces?.columns, name)?.isUnwitnessed);

/** The table's columns under a history's names, where they are known to be those. */
function columnsInTable(
  earlier: Traces | undefined,
  { source, shadow, span }: Present,
  names: readonly string[],
): Numbering | undefined {
  if (!source) return undefined;
  const isFirstRecord = earlier?.oid === undefined;
  if (hasNames(source.columns, names))
    return isFirstRecord || (shadow && source.shadow?.isAligned) ? source.columns : undefined;
  // A table that was created again may have other columns in those places.
  const isOlder = span && (source.registeredAt ?? Infinity) <= Date.parse(isoTime(span.first));
  const numbered = isFirstRecord && isOlder ? numberAfresh(names, source.columns) : [];
  // A shadow that was altered by hand may have its columns in another order than the table.
  const isInOrder = numbered.every(({ name, number }) => (called(source.columns, name)?.number ?? number) === number);
  return isInOrder && hasNames(numbered, names) ? numbered : undefined;
}

/**
 * The traces of a history's columns, each of which `was` one of the earlier ones. Only the present history is known to have
 * the shadow's types. A column that `isChanged` in Delta has left its old type.
 */
export function nextTraces(
  earlier: Traces | undefined,
  present: Present,
  columns: readonly { name: string; was: string | undefined; isChanged?: boolean; isUnseen?: boolean | undefined }[],
): Traces {
  const names = columns.map(({ name }) => name);
  const { source, shadow } = present;
  const inTable = columnsInTable(earlier, present, names);
  const { after } = numbersInTable(earlier, source, names);
  return {
    oid: inTable ? source?.oid : earlier?.oid,
    columns: columns.map(({ name, was, isChanged, isUnseen }) => {
      const old = called(earlier?.columns, was);
      // It outlives the shadow, until the next retype.
      const hasNoWitness = called(shadow, name)?.isUnwitnessed || (!isChanged && old?.isUnwitnessed);
      return {
        name,
        number: inTable ? called(inTable, name)?.number : (old?.number ?? called(after, name)?.number),
        type:
          called(shadow, name)?.type ??
          (isChanged ? undefined : old?.type) ??
          called<Traced>(inTable ?? source?.columns, name)?.type,
        ...((shadow ? isUnseen : old?.isUnseen) && { isUnseen: true }),
        ...(hasNoWitness && { isUnwitnessed: true }),
      };
    }),
  };
}

/** For a history that goes on: what was not known is filled in. */
export function completedTraces(traces: Traces, present: Present): Traces {
  const now = nextTraces(
    traces,
    present,
    traces.columns.map(({ name, isUnseen }) => ({ name, was: name, isUnseen })),
  );
  const columns = now.columns.map((column) => {
    const { number, type } = called(traces.columns, column.name) ?? {};
    return { ...column, number: (now.oid === traces.oid && number) || column.number, type: type ?? column.type };
  });
  return { ...now, columns };
}
