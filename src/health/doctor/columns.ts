import type { Connection } from "../../lakebase/lakebase.ts";
import type { SourceColumn } from "../../lakets/catalog.ts";
import {
  columnsInStep,
  incomparableColumns,
  type Mirrored,
  storeVirtual,
  virtualColumns,
} from "../../lakets/mirror.ts";
import { misnamedColumns, renameColumns } from "../../lakets/names.ts";
import { FAMILY } from "../../lakets/partitions.ts";
import { type Pg, pg, quoteText } from "../../sql/postgres.ts";
import type { Check } from "./check.ts";
import { afterSnapshot, inTransaction, lines } from "./steps.ts";

// Users have found the feed unable to carry the first two, and its Beta did not support the others.
const DOUBTFUL_TYPES = ["tsvector", "vector", "geometry", "geography", "hstore"];

// The one value that Postgres gave a table's rows when the column was added. A volatile default leaves none, and
// evaluating any default again could give the shadow's rows values that the table's never had.
const FILLS = pg`
  WITH RECURSIVE ${FAMILY}
  SELECT attname AS name, min((attmissingval::text::text[])[1]) AS value
  FROM family JOIN pg_attribute ON attrelid = family.oid WHERE atthasmissing AND NOT attisdropped
  GROUP BY attname HAVING count(DISTINCT attmissingval::text) = 1`;

const CONSTANT_DEFAULTS = pg`
  SELECT attname AS name FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
  WHERE attrelid = $1::oid AND starts_with(adbin::text, '{CONST')`;

/** By column. Once the table has been rewritten, only its rows still have the value of a constant default. */
async function readFills(connection: Connection, { oid, relation, columns, shadow }: Mirrored) {
  const recorded = await connection.query<{ name: string; value: string }>(FILLS, [oid]);
  const fills = new Map(recorded.map(({ name, value }) => [name, value]));
  const constant = await connection.query<{ name: string }>(CONSTANT_DEFAULTS, [oid]);
  const named = (name: string) => (other: { name: string }) => other.name === name;
  for (const { name, quoted } of columns) {
    if (fills.has(name) || !constant.some(named(name)) || shadow.columns.some(named(name))) continue;
    const [row] = await connection.query<{ value: string | null }>(
      pg`SELECT ${quoted}::text AS value FROM ${relation} LIMIT 1`,
    );
    if (typeof row?.value === "string") fills.set(name, row.value);
  }
  return fills;
}

export const shadowColumns: Check = async (patient) => {
  const { mirrored, suggest, inPostgres } = patient;
  if (!mirrored || columnsInStep(mirrored.columns, mirrored.shadow.columns)) return undefined;
  const changes = alterations(mirrored, await inPostgres((connection) => readFills(connection, mirrored)));
  const listed = (columns: readonly SourceColumn[]) =>
    columns.map((column) => `${column.name} ${column.type}`).join(", ");
  return {
    code: "SHADOW_OUT_OF_STEP",
    severity: "error",
    message: `The table has (${listed(mirrored.columns)}), and its shadow has (${listed(mirrored.shadow.columns)}).`,
    consequence: "The mirror trigger writes by position, so writes fail, or their values land in the wrong columns.",
    fix: lines(
      inTransaction(changes.map((each) => pg`ALTER TABLE ${mirrored.shadow.relation} ${each};`)),
      afterSnapshot(patient),
      suggest("verify", "--repair"),
    ),
  };
};

/**
 * For each of the shadow's columns, the table's; undefined if it was dropped. A renamed one is as far from its
 * neighbour as it was, unless a column between them had been dropped before there was a shadow.
 */
function twinsOf({ columns, shadow }: Mirrored): (SourceColumn | undefined)[] {
  const free = new Set(columns.filter(({ name }) => !shadow.columns.some((held) => held.name === name)));
  let shift = 0;
  return shadow.columns.map((held, index) => {
    const inPlace = (column: SourceColumn) => columns.length === shadow.columns.length && column === columns[index];
    const alike = (column: SourceColumn) => column.baseType === held.baseType;
    const twin =
      columns.find(({ name }) => name === held.name) ??
      [...free].find((column) => column.number === held.number + shift && (alike(column) || inPlace(column))) ??
      [...free].find((column) => alike(column) && inPlace(column));
    if (!twin) return undefined;
    free.delete(twin);
    shift = twin.number - held.number;
    return twin;
  });
}

/** What turns the shadow's columns into the table's, keeping every value that can be kept. */
function alterations(mirrored: Mirrored, fills: ReadonlyMap<string, string>): Pg[] {
  const { columns, shadow } = mirrored;
  const twins = twinsOf(mirrored);
  const changes: Pg[] = [];
  const kept: SourceColumn[] = [];
  for (const [index, held] of shadow.columns.entries()) {
    const twin = twins[index];
    if (twin?.name !== held.name)
      changes.push(twin ? pg`RENAME ${held.quoted} TO ${twin.quoted}` : pg`DROP ${held.quoted}`);
    if (twin) kept.push({ ...held, name: twin.name });
  }
  // Postgres cannot move a column, so from the first that is out of place each is added again at the end.
  const misplaced = columns.findIndex((column, index) => column.name !== kept[index]?.name);
  for (const [index, column] of columns.entries()) {
    const { quoted, type } = column;
    const held = kept.find((each) => each.name === column.name);
    if (!held) {
      const fill = fills.get(column.name);
      if (fill === undefined) changes.push(pg`ADD ${quoted} ${type}`);
      else changes.push(pg`ADD ${quoted} ${type} DEFAULT ${quoteText(fill)}`, pg`ALTER ${quoted} DROP DEFAULT`);
    } else if (misplaced >= 0 && index >= misplaced) {
      changes.push(
        pg`RENAME ${quoted} TO _moved`,
        pg`ADD ${quoted} ${type}`,
        pg`ALTER ${quoted} TYPE ${type} USING _moved::${type}`,
        pg`DROP _moved`,
      );
    } else if (!columnsInStep([column], [held]))
      changes.push(pg`ALTER ${quoted} TYPE ${type} USING ${quoted}::${type}`);
  }
  return changes;
}

function retype({ relation, shadow }: Mirrored, columns: readonly SourceColumn[]): string {
  const changes = columns.map(({ quoted, baseType }) => {
    const type = baseType === "json" ? pg`jsonb` : pg`text`;
    return pg`ALTER ${quoted} TYPE ${type} USING ${quoted}::${type}`;
  });
  const respells = columns.some(({ baseType }) => baseType === "json");
  return lines(
    respells
      ? "-- jsonb reorders keys and keeps one of each. To keep every value as it is spelled, write text instead."
      : [],
    inTransaction([relation, shadow.relation].map((each) => pg`ALTER TABLE ${each} ${changes};`)),
  );
}

const described = (columns: readonly SourceColumn[]) => columns.map(({ name, type }) => `${name} (${type})`).join(", ");

export const triggerTypes: Check = async (patient) => {
  const { mirrored, inPostgres } = patient;
  const columns = mirrored ? await inPostgres((connection) => incomparableColumns(connection, mirrored)) : [];
  if (!mirrored || columns.length === 0) return undefined;
  return {
    code: "UNMIRRORABLE_TYPE",
    severity: "error",
    message: `The mirror trigger cannot compare ${described(columns)}.`,
    consequence: "Every UPDATE and DELETE on the table fails.",
    fix: lines(retype(mirrored, columns), afterSnapshot(patient)),
  };
};

export const feedTypes: Check = (patient) => {
  const { mirrored } = patient;
  const columns = mirrored?.columns.filter(({ baseType }) => DOUBTFUL_TYPES.includes(baseType.replace(/^_/, ""))) ?? [];
  if (!mirrored || columns.length === 0) return undefined;
  return {
    code: "DOUBTFUL_TYPE",
    severity: "warning",
    message: `Some releases of the feed cannot carry ${described(columns)}.`,
    consequence: "The feed may skip the table, or write text that differs from Postgres' own.",
    fix: lines(retype(mirrored, columns), afterSnapshot(patient)),
  };
};

export const reservedNames: Check = (patient) => {
  const { mirrored } = patient;
  const misnamed = mirrored ? misnamedColumns(mirrored) : [];
  if (!mirrored || misnamed.length === 0) return undefined;
  return {
    code: "RESERVED_COLUMN",
    severity: "error",
    message: misnamed.map(({ column, fault }) => `The column ${column.quoted} ${fault}.`).join(" "),
    consequence: "The table cannot be archived.",
    fix: lines(inTransaction(renameColumns(mirrored, misnamed)), afterSnapshot(patient)),
  };
};

export const virtualColumn: Check = async (patient) => {
  const { source, suggest, inPostgres } = patient;
  const columns = source ? await inPostgres((connection) => virtualColumns(connection, source)) : [];
  if (!source || columns.length === 0) return undefined;
  return {
    code: "VIRTUAL_COLUMN",
    severity: "error",
    message: `The mirror trigger sees NULL in the virtual generated column ${described(columns)}.`,
    consequence: "Its values are not archived, a backfill would double every row, and deletes miss their rows.",
    fix: lines(
      "-- This stores the values, which rewrites the table.",
      await inPostgres((connection) => storeVirtual(connection, source, columns)),
      source.synced ? [...afterSnapshot(patient), suggest("verify", "--repair")] : [],
    ),
  };
};
