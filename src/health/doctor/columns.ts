import { equalsShadow } from "../../archive/origin.ts";
import { wantsMirror } from "../../config/config.ts";
import { fitsByPosition, type SourceColumn } from "../../lakets/catalog.ts";
import { incomparableColumns, type Mirrored, storeVirtual, virtualColumns } from "../../lakets/mirror.ts";
import { misnamedColumns, renameColumns } from "../../lakets/names.ts";
import { pg, quoteText } from "../../sql/postgres.ts";
import type { Check, Patient } from "./check.ts";
import { afterSnapshot, awaitsDeployment, comment, installFirst, inTransaction, lines } from "./steps.ts";

// Users have found the feed unable to carry the first two, and its Beta did not support the others.
const DOUBTFUL_TYPES = ["tsvector", "vector", "geometry", "geography", "hstore"];

export const shadowColumns: Check = async (patient) => {
  const { table, mirrored, suggest } = patient;
  if (!mirrored || mirrored.shadow.isAligned) return undefined;
  const [own, held] = [mirrored, mirrored.shadow].map(({ columns }) =>
    columns.map((column) => `${column.name} ${column.type}`).join(", "),
  );
  const align = pg`SELECT coldtier.align(${quoteText(table)});`;
  const isOurs = mirrored.mirror === "coldtier";
  return {
    code: "SHADOW_OUT_OF_STEP",
    severity: "error",
    message:
      own === held
        ? "The shadow has yet to follow a change to the table's columns."
        : `The table has (${own}), and its shadow has (${held}).`,
    consequence: isOurs
      ? "Writes succeed, and wait in Postgres until the shadow has followed. The archive lacks them meanwhile."
      : "The trigger writes by position, so writes fail, or their values land in the wrong columns.",
    fix: isOurs
      ? lines(
          afterSnapshot(patient),
          comment(`To go on without waiting for the feed, run this in Postgres first: ${align}`),
        )
      : differsInOrder(mirrored)
        ? await newShadow(patient, mirrored)
        : lines(await installFirst(patient), align, afterSnapshot(patient), suggest("verify", "--repair")),
  };
};

const byName = (columns: readonly SourceColumn[]) =>
  columns.toSorted((a, b) => Number(a.name > b.name) - Number(a.name < b.name));

const differsInOrder = ({ columns, shadow }: Mirrored) => fitsByPosition(byName(columns), byName(shadow.columns));

/** Postgres cannot move a column. The old shadow may go only once its history has all of it. */
async function newShadow(patient: Patient, { shadow }: Mirrored): Promise<string> {
  const { project, state, suggest, inPostgres } = patient;
  const isDelivered =
    state &&
    !(await awaitsDeployment(patient)) &&
    (await inPostgres((connection) => equalsShadow(project, connection, state.history, shadow)));
  return lines(
    "# Only a new shadow can have the table's order. Without `mirror: false`, the order does not matter.",
    afterSnapshot(patient),
    isDelivered
      ? [
          suggest("sync disable", "--force"),
          suggest("sync enable"),
          ...afterSnapshot(patient),
          suggest("verify", "--repair"),
        ]
      : ["# Once the history has all that the shadow has, this gives the commands:", suggest("doctor")],
  );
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
  const { project, mirrored, suggest, inPostgres } = patient;
  if (mirrored?.mirror !== "lakets") return undefined;
  const columns = await inPostgres((connection) => incomparableColumns(connection, mirrored));
  if (columns.length === 0) return undefined;
  return {
    code: "UNMIRRORABLE_TYPE",
    severity: "error",
    message: `LakeTS' own trigger cannot compare ${described(columns)}.`,
    consequence: "Every UPDATE and DELETE on the table fails.",
    fix: wantsMirror(project.config, mirrored)
      ? suggest("sync enable")
      : lines(retype(mirrored, columns), afterSnapshot(patient)),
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
