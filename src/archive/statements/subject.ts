import type { TableSettings } from "../../config/config.ts";
import { eventColumns } from "../../history/system-columns.ts";
import { id, literal, nothing, qualified, type Sql, sql } from "../../sql/fragment.ts";
import { fromOrdinal, hash, typed } from "../../sql/functions.ts";
import { relationOf, type TableAt } from "../../sql/query.ts";
import { type Column, type ColumnType, isInteger, isTemporal } from "../../sql/types.ts";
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
    ledger: qualified(outputs.ledger),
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

/** A cursor before every event. Cursors are BIGINTs: a `_sort_by`, or the microseconds of a `_timestamp`. */
export const BEGINNING = "-1";

/** A cursor as the history's positions have it, so that Delta can skip files by the comparison. */
export function positionAt({ positionType }: Pick<Subject, "positionType">, cursor: Sql | string): Sql {
  return fromOrdinal(typeof cursor === "string" ? typed(cursor, "BIGINT") : cursor, positionType);
}

/** The archive's own columns, as SQL. */
export const OWN = {
  generation: id(BOOKKEEPING.generation),
  run: id(BOOKKEEPING.run),
  row: id(BOOKKEEPING.row),
  mark: id(BOOKKEEPING.mark),
  held: id(BOOKKEEPING.held),
};

/** Of an archived row that is not sealed: the present history accounts for it. */
export const isMirroredRow = ({ generation }: Definition) =>
  sql`${OWN.generation} = ${literal(generation)} AND ${OWN.held} IS NOT TRUE`;

/** Equal for rows that bear on each other. It only narrows a search: rows are compared by their values. */
export const digestOf = ({ scope }: Subject, prefix: Sql = nothing) =>
  hash(scope.length > 0 ? scope.map((column) => sql`${prefix}${column}`) : [sql`0`]);

/** Transaction ids wrap around, but only after far more than these 32 GiB of WAL. */
export const SAME_TRANSACTION_LSNS = sql`34359738368`;

/** The time column, if rows that differ in it never bear on each other. */
export function scopedTime({ axis, definition }: Subject): Column | undefined {
  return axis && isTemporal(axis.type) ? { name: String(definition.time), type: axis.type } : undefined;
}

/** Of an archived row: an earlier history had it, and it is no import, or one that an insert took over. Such a row may be outdated. */
export const isInheritedRow = ({ generation }: Definition) =>
  sql`${OWN.generation} < ${literal(generation)} AND (${OWN.run} > 0 OR ${OWN.run} IS NOT NULL AND ${OWN.held} IS NOT TRUE)`;
