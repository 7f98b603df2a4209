import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import type { SourceColumn } from "../lakets/catalog.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Project } from "../project.ts";
import type { Column } from "../sql/types.ts";
import { haveSameNames, sameName } from "../text.ts";
import type { ComparedColumn } from "../values/checksum.ts";
import type { Definition } from "./definition.ts";

/** The table's columns, as both engines hold them. Fails if the archive has others, or goes by another time. */
export function comparedColumns(project: Project, source: Mirrored, { columns: archived, time }: Definition) {
  const names = (columns: readonly { name: string }[]) => columns.map(({ name }) => name.toLowerCase()).sort();
  if (!haveSameNames(source.columns, archived)) {
    throw new ColdtierError({
      code: "COLUMNS_DIFFER",
      kind: "check",
      table: source.table,
      message: `The table has the columns ${names(source.columns).join(", ")}, and its history has ${names(archived).join(", ")}.`,
      hint: `Run \`${deployOnceFed(project, source.table)}\`.`,
    });
  }
  if (source.kind === "chronotable" && time && !sameName(time, String(source.time)))
    throw notThePartitionKey(project, source.table, time, String(source.time));
  return twinColumns(source.columns, archived);
}

/** The two lists must have the same names. */
export const twinColumns = (inPostgres: readonly SourceColumn[], inLakehouse: readonly Column[]): ComparedColumn[] =>
  inPostgres.map(({ name, baseType }) => ({
    ...(inLakehouse.find((column) => sameName(column.name, name)) as Column),
    postgresName: name,
    postgresType: baseType,
  }));

/** Chunks are cleared, sealed and expired as ranges of the archive's time. */
export const notThePartitionKey = (project: Project, table: string, time: string, key: string) =>
  new ColdtierError({
    code: "SETTINGS_CHANGED",
    kind: "usage",
    table,
    message: `The archive's time would be ${time}, and the table's chunks are ranges of ${key}.`,
    hint: `Remove any \`time\` under tables.${table}, and run \`${command(project, "deploy-views", table)}\`.`,
  });
