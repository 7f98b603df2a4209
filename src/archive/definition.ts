import { createHash } from "node:crypto";
import { z } from "zod";
import type { LakehouseConfig } from "../config/config.ts";
import type { HistoryShape } from "../history/inspect.ts";
import type { TableName } from "../sql/fragment.ts";
import { type ColumnType, isColumnType } from "../sql/types.ts";

/** The format of the log's entries and of the lock file. Earlier ones are read, and upgraded by the first write. */
export const FORMAT = 5;

export const columnType = z.custom<ColumnType>((type) => typeof type === "string" && isColumnType(type));
const generation = z.int().positive();

/** What an archive is built from. The refresh log holds the deployed one, and the lock file a copy. */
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
   * The source's columns. A column is NULL in rows from before generation `since`. `formerly` has its earlier names,
   * oldest first.
   */
  columns: z.array(
    z.object({ name: z.string(), type: columnType, since: generation, formerly: z.array(z.string()).optional() }),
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
    }),
  ),
  time: z.string().optional(),
  key: z.array(z.string()).optional(),
});

/** With LakeTS' retention policy, which the guard falls back on. It is no part of the revision, and the log lacks it. */
export const lockedSchema = definitionSchema.extend({ policySeconds: z.int().positive().optional() });

export type Definition = z.infer<typeof lockedSchema>;

export const REVISION_LENGTH = 12;

/** Changes whenever the statements of a refresh would. A job's SQL carries it, and stops if it is not the deployed one. */
export function revisionOf(definition: Definition): string {
  // Logs and views have it stored, so what goes into it must stay as it is.
  const hasRenames = definition.columns.some(({ formerly }) => formerly);
  const canonical = JSON.stringify([hasRenames ? 2 : 1, definitionSchema.parse(definition)]);
  return createHash("sha256").update(canonical).digest("hex").slice(0, REVISION_LENGTH);
}

/** The archive's own columns. */
export const BOOKKEEPING = {
  /** The generation whose history last held the row. An imported row has none until a migration inherits it. */
  generation: "_coldtier_generation",
  /** The run that added the row. With `row`, it identifies the row. */
  run: "_coldtier_run",
  row: "_coldtier_row",
  /**
   * On an inherited row: how many equal inserts generation `offeredIn` had made when the row was last left over.
   * On an imported one: where that generation's cursor was when the row was first seen.
   */
  offered: "_coldtier_offered",
  offeredIn: "_coldtier_offered_in",
} as const;

export type Schemas = Pick<LakehouseConfig, "historySchema" | "outputSchema">;

export function outputsOf({ outputSchema }: Schemas, table: string) {
  const named = (suffix: string): TableName => ({ ...outputSchema, name: `${table}_${suffix}` });
  return {
    all: named("all"),
    current: named("current"),
    latest: named("latest"),
    archive: named("archive"),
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
