import { ColdtierError } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Project } from "../project.ts";
import type { Column } from "../sql/types.ts";
import { haveSameNames, sameName } from "../text.ts";
import type { ComparedColumn } from "../values/checksum.ts";

/** The table's columns, as both engines hold them. Fails if the archive has others. */
export function comparedColumns(project: Project, source: Mirrored, archived: readonly Column[]): ComparedColumn[] {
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
  return source.columns.map(({ name, baseType }) => ({
    ...(archived.find((column) => sameName(column.name, name)) as Column),
    postgresName: name,
    postgresType: baseType,
  }));
}
