import type { TableSettings } from "../../config/config.ts";
import { eventColumns } from "../../history/system-columns.ts";
import { id, qualified, type Sql } from "../../sql/fragment.ts";
import { relationOf, type TableAt } from "../../sql/query.ts";
import { type ColumnType, isInteger, isTemporal } from "../../sql/types.ts";
import { sameName } from "../../text.ts";
import { BOOKKEEPING, type Definition, historyOf, outputsOf, type Schemas } from "../definition.ts";

/** Rows of the generations `from` to `to`, and the present columns that they had too. */
export interface Inheritance {
  from: number;
  to: number;
  common: Sql[];
  names: string[];
  /** The key, if these rows have all of its columns. */
  key: Sql[] | undefined;
}

/** One table, in the terms that its statements use. */
export type Subject = ReturnType<typeof subjectOf>;

export type Axis = NonNullable<Subject["axis"]>;

export type Guard = Pick<TableSettings, "maxRemoved" | "retentionSeconds">;

/** `source` stands in for the history while an earlier version of it is drained. */
export function subjectOf(schemas: Schemas, definition: Definition, source?: TableAt) {
  const { columns, key, generation } = definition;
  const outputs = outputsOf(schemas, definition.table);
  const typedColumn = (name: string | undefined) => {
    const column = columns.find((each) => each.name === name);
    return column && { column: id(column.name), type: column.type };
  };

  // Columns only ever join, so each generation's common columns include those of the one before. Newest first.
  const starts = [...new Set(columns.map(({ since }) => since))].filter((since) => since < generation);
  starts.sort((a, b) => b - a);
  const commonSince = (start: number) => columns.filter(({ since }) => since <= start).map(({ name }) => name);
  const levels = starts.map((from, index): Inheritance => {
    const common = commonSince(from);
    const to = (starts[index - 1] ?? generation) - 1;
    return {
      from,
      to,
      common: common.map(id),
      names: common,
      key: key?.every((name) => common.includes(name)) ? key.map(id) : undefined,
    };
  });
  const timeless = levels.filter((level) => hasLostTime(definition, level));
  const inheritance = levels.filter((level) => !timeless.includes(level));

  // Rows that differ in one of these columns never bear on each other, so a refresh may narrow by them.
  const scope = commonSince(inheritance.at(-1)?.from ?? generation).filter((name) => !key || key.includes(name));
  const integerKey = key && columns.find(({ name, type }) => scope.includes(name) && isInteger(type))?.name;

  return {
    definition,
    history: relationOf(source ?? { table: historyOf(schemas, definition) }),
    archive: qualified(outputs.archive),
    log: qualified(outputs.log),
    event: eventColumns(definition.system),
    positionType: (definition.system === "current" ? "BIGINT" : definition.timestampType) as ColumnType,
    columns: columns.map(({ name }) => id(name)),
    key: key?.map(id),
    time: typedColumn(definition.time),
    scope: scope.map(id),
    /** The column along which a refresh bounds what it reads. */
    axis: typedColumn(scope.find((name) => name === definition.time) ?? integerKey),
    inheritance,
    /** The generations whose rows have their time in a retired column. No insert takes them over. */
    timeless: [...timeless, ...unrelated(definition, starts.at(-1) ?? generation)],
    /** A `rangesText` in place of the log's last: while a log that has lost it is mended, or to look at an earlier time. */
    givenRanges: undefined as string | undefined,
    /** A name for a working column that is none of the table's own. */
    alias(name: string): Sql {
      let free = `_${name}`;
      while (columns.some((column) => sameName(column.name, free))) free += "_";
      return id(free);
    },
  };
}

function hasLostTime({ time, kind, retired }: Definition, { from, to, names, key }: Omit<Inheritance, "common">) {
  if (key || (time === undefined ? kind === "plain" : names.includes(time))) return false;
  return retired.some(({ type, since, until }) => isTemporal(type) && since <= to && until > from);
}

/** The generations before `first`, which have no column in common with the present one. */
function unrelated(definition: Definition, first: number) {
  const level = { from: 1, to: first - 1, names: [], key: undefined };
  return first > 1 && hasLostTime(definition, level) ? [level] : [];
}

/** A cursor before every event. */
export function beginningOf({ system }: Pick<Definition, "system">): string {
  return system === "current" ? "-9223372036854775807" : "1900-01-01 00:00:00";
}

/** The archive's own columns, as SQL. */
export const OWN = {
  generation: id(BOOKKEEPING.generation),
  run: id(BOOKKEEPING.run),
  row: id(BOOKKEEPING.row),
  offered: id(BOOKKEEPING.offered),
  offeredIn: id(BOOKKEEPING.offeredIn),
};
