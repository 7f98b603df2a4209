import { createHash } from "node:crypto";
import { z } from "zod";
import type { LakehouseConfig } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import type { HistoryShape } from "../history/inspect.ts";
import type { Project } from "../project.ts";
import type { TableName } from "../sql/fragment.ts";
import { displayName, qualified } from "../sql/fragment.ts";
import { type ColumnType, isColumnType } from "../sql/types.ts";
import type { Conversion } from "./conversions.ts";

/** The format of an archive, its ledger and log, and the lock file. An earlier one is upgraded by the first write. */
export const FORMAT = 6;

export const columnType = z.custom<ColumnType>((type) => typeof type === "string" && isColumnType(type));
const generation = z.int().positive();
/** Only a column that was added has one: its value in earlier rows, as Postgres prints it. It continues no retired column. */
const fill = z.string().nullable().optional();

/** What an archive is built from. The ledger holds the deployed one, and the lock file a copy. */
export const definitionSchema = z.object({
  /** The table's name, in lower case. */
  table: z.string(),
  kind: z.enum(["chronotable", "rollup", "plain"]),
  /** The history table, within `history_schema`. */
  history: z.string(),
  system: z.enum(["current", "pg", "beta"]),
  /** The type of the history's `_timestamp`. */
  timestampType: z.enum(["TIMESTAMP", "TIMESTAMP_NTZ"]),
  /** Counts the histories that have fed the archive. Rows of an earlier generation are inherited. */
  generation,
  /**
   * The source's columns. The archive has NULL for one in rows from before generation `since`. `formerly` has its earlier names,
   * oldest first.
   */
  columns: z.array(
    z.object({ name: z.string(), type: columnType, since: generation, formerly: z.array(z.string()).optional(), fill }),
  ),
  /**
   * Columns that only the archive still has, oldest first. `name` is the archive's name for one, and `was` the
   * source's; they differ once a retyped or re-added column has taken the name. `until` is the first generation
   * without it.
   */
  retired: z.array(
    z.object({
      name: z.string(),
      type: columnType,
      was: z.string(),
      since: generation,
      until: generation,
      formerly: z.array(z.string()).optional(),
      fill,
    }),
  ),
  time: z.string().optional(),
  key: z.array(z.string()).optional(),
});

/** With LakeTS' retention policy, which the guard falls back on. It is no part of the revision, and the ledger lacks it. */
export const lockedSchema = definitionSchema.extend({ policySeconds: z.int().positive().optional() });

/** The `conversions` are those of its state. They change no statement of a refresh, so they are no part of the revision either. */
export type Definition = z.infer<typeof lockedSchema> & { conversions?: Conversion[] | undefined };

/** Changes whenever the statements of a refresh would. A job's SQL carries it, and stops if it is not the deployed one. */
export function revisionOf(definition: Definition): string {
  const canonical = JSON.stringify([FORMAT, definitionSchema.parse(definition)]);
  return createHash("sha256").update(canonical).digest("hex").slice(0, 12);
}

/** The archive's own columns. A row that someone has just inserted has none of them. */
export const BOOKKEEPING = {
  /** The generation whose history last had the row. In any later one it is held. */
  generation: "_coldtier_generation",
  /** The run that added the row. For an import it is 0 or less. With `row`, it identifies the row. */
  run: "_coldtier_run",
  row: "_coldtier_row",
  /** How far the last run that changed the row, or an equal one, had read. The greatest mark is the archive's cursor. */
  mark: "_coldtier_mark",
  /** The row was kept, imported or restored, and no insert has taken it over since. */
  held: "_coldtier_held",
} as const;

export type Schemas = Pick<LakehouseConfig, "historySchema" | "outputSchema">;

export function outputsOf({ outputSchema }: Schemas, table: string) {
  const named = (suffix: string): TableName => ({ ...outputSchema, name: `${table}_${suffix}` });
  return {
    all: named("all"),
    current: named("current"),
    latest: named("latest"),
    archive: named("archive"),
    ledger: named("ledger"),
    log: named("refresh_log"),
  };
}

export type Role = keyof ReturnType<typeof outputsOf>;

export function historyOf({ historySchema }: Schemas, definition: Pick<Definition, "history">): TableName {
  return { ...historySchema, name: definition.history };
}

export function hasShape(definition: Definition, { system, timestampType, columns }: HistoryShape): boolean {
  return (
    definition.system === system &&
    definition.timestampType === timestampType &&
    definition.columns.length === columns.length &&
    definition.columns.every(({ name, type }, index) => name === columns[index]?.name && type === columns[index].type)
  );
}

/** Undefined if the table has no time column. */
export const timeColumnOf = ({ columns, time }: Definition) => columns.find(({ name }) => name === time);

export const booksOf = ({ config }: Project, table: string) => {
  const { ledger, log } = outputsOf(config.lakehouse, table);
  return { ledger: qualified(ledger), log: qualified(log) };
};

export function checkFormat(object: TableName, format: string | null | undefined): void {
  if (!(Number(format) > FORMAT)) return;
  throw new ColdtierError({
    code: "NEWER_FORMAT",
    message: `${displayName(object)} has format ${format}, and this release of coldtier reads up to format ${FORMAT}.`,
    hint: "Upgrade coldtier.",
  });
}
