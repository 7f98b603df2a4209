import { ColdtierError } from "../errors.ts";
import { isSystemColumn } from "../history/system-columns.ts";
import { isSafeName } from "../sql/dialect.ts";
import { pg, quoteName, quoteText } from "../sql/postgres.ts";
import { sameName } from "../text.ts";
import { registryOf, type Source, type SourceColumn } from "./catalog.ts";

// Names that Postgres takes and LakeTS, the feed or the archive does not, and the names to suggest in their place.

const COLUMN_BYTES = 63;
/** LakeTS adds 16 bytes to a table's name for each chunk's, and Postgres cuts a name at 63. */
const TABLE_BYTES = 47;

const UNSAFE = "holds a semicolon, ${, {{ or a control character, which Databricks SQL cannot quote";

/** `wanted` in plain characters, cut to size, and numbered if that name is taken. */
function freeName(wanted: string, bytes: number, taken: readonly string[]): string {
  const plain = isSafeName(wanted) ? wanted : wanted.replace(/[^\p{L}\p{N}]+/gu, "_");
  for (let number = 1; ; number++) {
    const suffix = number > 1 ? `_${number}` : "";
    const { read } = new TextEncoder().encodeInto(plain, new Uint8Array(bytes - suffix.length));
    const name = plain.slice(0, read) + suffix;
    if (!taken.some((other) => sameName(other, name))) return name;
  }
}

export interface MisnamedColumn {
  column: SourceColumn;
  /** Follows the column's name in a sentence. */
  fault: string;
  suggested: string;
}

export function misnamedColumns({ columns }: Source): MisnamedColumn[] {
  const taken = columns.map(({ name }) => name);
  const isReserved = (name: string) => isSystemColumn("current", name) || /^_coldtier_/i.test(name);
  return columns.flatMap((column, index) => {
    const { name } = column;
    const twin = columns.slice(0, index).find((earlier) => sameName(earlier.name, name));
    const fault =
      (isReserved(name) && "has a name that the feed or the archive uses for itself") ||
      (twin && `differs from ${twin.quoted} only in case, which Delta ignores`) ||
      (!isSafeName(name) && UNSAFE);
    if (!fault) return [];
    const suggested = freeName(
      name.startsWith("_") || !/^[\p{L}\p{N}]/u.test(name) ? `source${name}` : name,
      COLUMN_BYTES,
      taken,
    );
    taken.push(suggested);
    return { column, fault, suggested };
  });
}

/** SQL that renames the columns wherever LakeTS has their names, its RollUps' queries and its last-value cache aside. */
export function renameColumns(source: Source, misnamed: readonly MisnamedColumn[]): string[] {
  const { relation, shadow, kind, id, registeredTime } = source;
  return misnamed.flatMap(({ column, suggested }) => {
    const tables = shadow?.columns.some(({ name }) => name === column.name) ? [relation, shadow.relation] : [relation];
    const field = kind === "rollup" ? pg`bucket_column` : pg`time_column`;
    return [
      ...tables.map((table) => pg`ALTER TABLE ${table} RENAME ${column.quoted} TO ${quoteName(suggested)};`),
      ...(column.name === registeredTime
        ? [pg`UPDATE ${registryOf(kind)} SET ${field} = ${quoteText(suggested)} WHERE id = ${id};`]
        : []),
    ];
  });
}

/** New names for these sources, with their schemas in them, and the SQL that renames each. */
export function renameSources(chosen: readonly Source[], sources: readonly Source[]) {
  const taken = sources.flatMap(({ name, table }) => [name, table]);
  return chosen.map(({ kind, schema, name: old, relation, id }) => {
    const name = freeName(`${schema}_${old}`, TABLE_BYTES, taken);
    taken.push(name);
    const relname = kind === "rollup" ? `_rollup_${name}` : name;
    const fields =
      kind === "rollup"
        ? pg`name = ${quoteText(name)}, rollup_table = ${quoteText(relname)}`
        : pg`table_name = ${quoteText(name)}`;
    const statements = [
      pg`ALTER TABLE ${relation} RENAME TO ${quoteName(relname)};`,
      pg`UPDATE ${registryOf(kind)} SET ${fields} WHERE id = ${id};`,
    ];
    return { table: kind === "rollup" ? `rollup_${name}` : name, statements };
  });
}

/** A hint that renames one source. */
export function renameAdvice(source: Source, sources: readonly Source[]): string {
  const statements = renameSources([source], sources).flatMap((each) => each.statements);
  const lead = `Give ${source.relation} another name first, here and in whatever queries it:`;
  return [lead, pg`BEGIN;`, ...statements, pg`COMMIT;`].join("\n");
}

/** Refuses to start a sync that LakeTS would reject, or whose history could never be archived. */
export function refuseUncarriable(source: Source, sources: readonly Source[]): void {
  const refusal = (message: string, hint: string) =>
    new ColdtierError({ code: "UNCARRIABLE_NAME", kind: "check", table: source.table, message, hint });
  if (!isSafeName(source.name)) throw refusal(`The table's name ${UNSAFE}.`, renameAdvice(source, sources));

  // LakeTS looks for a RollUp whichever schema it is given, and a RollUp's own is `public`.
  const twin = sources.find(
    ({ kind, name, schema }) => kind !== source.kind && name === source.name && schema === "public",
  );
  if (twin) {
    const renamed = twin.kind === "rollup" && !twin.synced ? twin : source;
    const message = `A ChronoTable and a RollUp are both called ${source.name}, so LakeTS will sync neither.`;
    throw refusal(message, renameAdvice(renamed, sources));
  }

  const misnamed = misnamedColumns(source);
  if (misnamed.length === 0) return;
  throw refusal(
    misnamed.map(({ column, fault }) => `The column ${column.quoted} ${fault}.`).join(" "),
    [
      "Rename first, here and in whatever queries the table:",
      pg`BEGIN;`,
      ...renameColumns(source, misnamed),
      pg`COMMIT;`,
    ].join("\n"),
  );
}
