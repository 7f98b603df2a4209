import { argument } from "../../command.ts";
import { isSystemColumn } from "../../history/system-columns.ts";
import { namesakesOf, type SourceColumn } from "../../lakebase/lakets.ts";
import { quoteText } from "../../lakebase/quote.ts";
import { count, suggestion } from "../../text.ts";
import { restartSync } from "../advice.ts";
import { columnsInStep, incomparableColumns, type Mirrored, renameStatements } from "../mirror.ts";
import type { Check } from "./check.ts";

const LARGE_SHADOW = { times: 4, moreRows: 1000 };

// Users have found the feed unable to carry the first two, and its Beta did not support the others.
const DOUBTFUL_TYPES = ["tsvector", "vector", "geometry", "geography", "hstore"];

export const unknownToLakets: Check = ({ source, histories, state, overview, table }) => {
  if (source || !overview.read.includes("lakebase") || (histories ?? state?.definition)?.kind === "plain")
    return undefined;
  if (!overview.read.includes("lakehouse")) return undefined;
  return {
    code: "NO_SOURCE",
    severity: "warning",
    message: `LakeTS in this database has no such table.${suggestion(
      table,
      overview.sources.map((each) => each.table),
    )}`,
    consequence: "Nothing in Postgres is checked for it, and it cannot be verified or re-heated.",
    fix: `# Check the name, and \`lakebase\` in the configuration. If the table is gone for good, add:\nexclude: [${JSON.stringify(table)}]`,
  };
};

export const sharedName: Check = ({ mirrored, overview }) => {
  const others = mirrored ? namesakesOf(mirrored, overview.sources) : [];
  if (!mirrored || others.length === 0) return undefined;
  const disable = [mirrored, ...others].map(
    ({ name, schema }) => `SELECT lakets.disable_sync(${quoteText(name)}, ${quoteText(schema)});`,
  );
  const names = [`${mirrored.schema}.${mirrored.name}`, ...others.map(({ schema, name }) => `${schema}_${name}`)];
  return {
    code: "SHARED_SHADOW",
    severity: "error",
    message: `${[mirrored, ...others].map((each) => each.relation).join(" and ")} are synced under one name.`,
    consequence:
      "Their rows mix in one shadow and one archive, and switching sync off for one breaks the other's writes.",
    fix: [
      "-- Run coldtier refresh first, and pause retention. Rows already archived stay mixed.",
      ...["BEGIN;", ...disable, ...others.map(renameStatements), "COMMIT;"],
      ...names.map((name) => `coldtier sync enable ${argument(name)}`),
    ].join("\n"),
  };
};

export const mirrorIsRunning: Check = async ({ source, name, inPostgres }) => {
  if (!source?.synced) return undefined;
  // Some applications replace LakeTS' triggers with their own, so any trigger whose function names the shadow counts.
  const triggers = `
    SELECT FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE tgrelid = $1::oid AND tgenabled IN ('O', 'A') AND (tgname = 'trg_lakets_sync' OR prosrc ~ 'lakets_cdf|_shadow_')`;
  if (source.shadow && (await inPostgres((connection) => connection.query(triggers, [source.oid]))).length > 0)
    return undefined;
  return {
    code: "NOT_MIRRORING",
    severity: "error",
    message: `LakeTS has sync on, and ${source.shadow ? "no enabled trigger writes to the shadow" : "the shadow is gone"}.`,
    consequence: "Writes fail or never reach the archive, and retention may drop their rows.",
    fix: source.shadow
      ? `ALTER TABLE ${source.relation} ENABLE TRIGGER trg_lakets_sync;\ncoldtier verify ${name} --repair`
      : `coldtier sync disable ${name} --force\ncoldtier sync enable ${name}`,
  };
};

export const replicaIdentity: Check = ({ mirrored }) => {
  if (!mirrored || mirrored.shadow.fullIdentity) return undefined;
  return {
    code: "NO_REPLICA_IDENTITY",
    severity: "error",
    message: `${mirrored.shadow.relation} lacks REPLICA IDENTITY FULL.`,
    consequence: "The feed skips such a table, so nothing reaches the history.",
    fix: `ALTER TABLE ${mirrored.shadow.relation} REPLICA IDENTITY FULL;`,
  };
};

export const shadowColumns: Check = ({ mirrored, name }) => {
  if (!mirrored || columnsInStep(mirrored.columns, mirrored.shadow.columns)) return undefined;
  const listed = (columns: readonly SourceColumn[]) =>
    columns.map((column) => `${column.name} ${column.type}`).join(", ");
  return {
    code: "SHADOW_OUT_OF_STEP",
    severity: "error",
    message: `The table has (${listed(mirrored.columns)}), and its shadow has (${listed(mirrored.shadow.columns)}).`,
    consequence: "The mirror trigger writes by position, so writes fail, or their values land in the wrong columns.",
    fix: [
      ...[
        "BEGIN;",
        ...alterations(mirrored).map((each) => `ALTER TABLE ${mirrored.shadow.relation} ${each};`),
        "COMMIT;",
      ],
      "# Once the feed has written its new snapshot:",
      `coldtier deploy-views ${name}`,
      `coldtier verify ${name} --repair`,
    ].join("\n"),
  };
};

/** What turns the shadow's columns into the table's, keeping every value that can be kept. */
function alterations({ columns, shadow }: Mirrored): string[] {
  const has = (list: readonly SourceColumn[], { name }: SourceColumn) => list.some((column) => column.name === name);
  const changes: string[] = [];
  const kept: SourceColumn[] = [];
  for (const [index, held] of shadow.columns.entries()) {
    const twin = columns[index];
    const renamed =
      twin && columns.length === shadow.columns.length && !has(columns, held) && !has(shadow.columns, twin);
    if (renamed) changes.push(`RENAME ${held.quoted} TO ${twin.quoted}`);
    else if (!has(columns, held)) changes.push(`DROP ${held.quoted}`);
    if (renamed || has(columns, held)) kept.push(renamed ? { ...twin, type: held.type } : held);
  }
  // Postgres cannot move a column, so from the first that is out of place each is added again at the end.
  const misplaced = columns.findIndex((column, index) => column.name !== kept[index]?.name);
  for (const [index, column] of columns.entries()) {
    const { quoted, type } = column;
    const held = kept.find((each) => each.name === column.name);
    if (!held) {
      const fill = column.default
        ? [`ADD ${quoted} ${type} DEFAULT ${column.default}`, `ALTER ${quoted} DROP DEFAULT`]
        : [];
      changes.push(...(fill.length > 0 ? fill : [`ADD ${quoted} ${type}`]));
    } else if (misplaced >= 0 && index >= misplaced) {
      changes.push(
        `RENAME ${quoted} TO _moved`,
        `ADD ${quoted} ${type}`,
        `ALTER ${quoted} TYPE ${type} USING _moved::${type}`,
        "DROP _moved",
      );
    } else if (!columnsInStep([column], [held])) changes.push(`ALTER ${quoted} TYPE ${type} USING ${quoted}::${type}`);
  }
  return changes;
}

function retype({ relation, shadow }: Mirrored, columns: readonly SourceColumn[]): string {
  const changes = columns.map(({ quoted, baseType }) => {
    const type = baseType === "json" ? "jsonb" : "text";
    return `ALTER ${quoted} TYPE ${type} USING ${quoted}::${type}`;
  });
  return [
    "BEGIN;",
    ...[relation, shadow.relation].map((each) => `ALTER TABLE ${each} ${changes.join(", ")};`),
    "COMMIT;",
  ].join("\n");
}

const described = (columns: readonly SourceColumn[]) => columns.map(({ name, type }) => `${name} (${type})`).join(", ");

export const triggerTypes: Check = async ({ mirrored, inPostgres }) => {
  const columns = mirrored ? await inPostgres((connection) => incomparableColumns(connection, mirrored)) : [];
  if (!mirrored || columns.length === 0) return undefined;
  return {
    code: "UNMIRRORABLE_TYPE",
    severity: "error",
    message: `The mirror trigger cannot compare ${described(columns)}.`,
    consequence: "Every UPDATE and DELETE on the table fails.",
    fix: retype(mirrored, columns),
  };
};

export const feedTypes: Check = ({ mirrored }) => {
  const columns = mirrored?.columns.filter(({ baseType }) => DOUBTFUL_TYPES.includes(baseType.replace(/^_/, ""))) ?? [];
  if (!mirrored || columns.length === 0) return undefined;
  return {
    code: "DOUBTFUL_TYPE",
    severity: "warning",
    message: `Some releases of the feed cannot carry ${described(columns)}.`,
    consequence: "The feed may skip the table, or write text that differs from Postgres' own. `coldtier verify` tells.",
    fix: retype(mirrored, columns),
  };
};

export const reservedNames: Check = ({ mirrored }) => {
  const isReserved = (name: string) => isSystemColumn("current", name) || /^_coldtier_/i.test(name);
  const column = mirrored?.columns.find(({ name }) => isReserved(name));
  if (!mirrored || !column) return undefined;
  const rename = (table: string) =>
    `ALTER TABLE ${table} RENAME ${column.quoted} TO ${column.quoted.replace("_", "source_")};`;
  return {
    code: "RESERVED_COLUMN",
    severity: "error",
    message: `The column ${column.name} has a name that the feed or the archive uses for itself.`,
    consequence: "Its values cannot be told from the bookkeeping, so the table cannot be archived.",
    fix: ["BEGIN;", rename(mirrored.relation), rename(mirrored.shadow.relation), "COMMIT;"].join("\n"),
  };
};

export const shadowSize: Check = async ({ mirrored, chunks, table, inPostgres, delivery }) => {
  if (!mirrored || !chunks.some((chunk) => chunk.state === "dropped")) return undefined;
  const { shadowRows } = await delivery();
  const [row] = await inPostgres((connection) =>
    connection.query(`SELECT count(*), pg_size_pretty(pg_table_size($1::oid)) AS size FROM ${mirrored.relation}`, [
      mirrored.shadow.oid,
    ]),
  );
  const tableRows = Number(row?.count);
  if (shadowRows < Math.max(tableRows * LARGE_SHADOW.times, tableRows + LARGE_SHADOW.moreRows)) return undefined;
  return {
    code: "LARGE_SHADOW",
    severity: "warning",
    message: `The shadow has ${count(shadowRows, "row")} (${row?.size}), and the table has ${tableRows.toLocaleString("en-US")}.`,
    consequence:
      "Retention never shrinks a shadow, and each updated or deleted row scans all of it. Do not DELETE from it.",
    fix: restartSync(table),
  };
};
