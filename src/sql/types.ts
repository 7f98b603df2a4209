/** A column's type, under its Databricks name whatever the engine. */
export type ColumnType = (typeof PLAIN_TYPES)[number] | `DECIMAL(${number},${number})`;

export interface Column {
  name: string;
  type: ColumnType;
}

const PLAIN_TYPES = [
  "BOOLEAN",
  "TINYINT",
  "SMALLINT",
  "INT",
  "BIGINT",
  "FLOAT",
  "DOUBLE",
  "STRING",
  "BINARY",
  "DATE",
  "TIMESTAMP",
  "TIMESTAMP_NTZ",
] as const;

const INTEGERS: readonly ColumnType[] = ["TINYINT", "SMALLINT", "INT", "BIGINT"];

export function isColumnType(type: string): type is ColumnType {
  return (PLAIN_TYPES as readonly string[]).includes(type) || /^DECIMAL\(\d{1,2},\d{1,2}\)$/.test(type);
}

export function isTemporal(type: string): boolean {
  return type === "TIMESTAMP" || type === "TIMESTAMP_NTZ" || type === "DATE";
}

export function isInteger(type: ColumnType): boolean {
  return INTEGERS.includes(type);
}

export function decimalDigits(type: ColumnType): { whole: number; scale: number } | undefined {
  const [, precision, scale] = /^DECIMAL\((\d+),(\d+)\)$/.exec(type) ?? [];
  return precision ? { whole: Number(precision) - Number(scale), scale: Number(scale) } : undefined;
}

/** Whether `to` holds every value of `from`, and Delta can change a column from one to the other in place. */
export function widens(from: ColumnType, to: ColumnType): boolean {
  if (from === to) return false;
  const target = decimalDigits(to);
  if (isInteger(from)) {
    if (target) return target.whole >= (from === "BIGINT" ? 20 : 10);
    return to === "DOUBLE" ? from !== "BIGINT" : INTEGERS.indexOf(to) > INTEGERS.indexOf(from);
  }
  const source = decimalDigits(from);
  if (source && target) return target.whole >= source.whole && target.scale >= source.scale;
  return (from === "FLOAT" && to === "DOUBLE") || (from === "DATE" && to === "TIMESTAMP_NTZ");
}
