import { createHash } from "node:crypto";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, literal, qualified, sql, type TableName } from "../sql/fragment.ts";
import type { Definition } from "./definition.ts";
import { SIGNATURE } from "./descriptions.ts";
import { executeAll } from "./objects.ts";
import { type Comments, ITSELF, type Kind, type Labels, type Properties, setLabels } from "./statements/labels.ts";

/** A digest of each comment that coldtier wrote. Any other is a user's, and stays. */
const WRITTEN = "coldtier.comments";
/** Digests of what the comments were made from, so that a deployment with no news need not read them. */
export const DESCRIBED = "coldtier.described";

/** What an object's comments are made from. */
export interface Wording {
  own: Comments;
  /** Postgres' comments, empty where it has none. A name that is absent keeps what was carried over before. */
  carried?: Comments | undefined;
}

/** Postgres' comments on the table and on the definition's columns, as far as it has those. */
export function carriedOf({ columns }: Definition, source: Comments | undefined): Comments | undefined {
  return source && new Map([...source].filter(([name]) => name === ITSELF || columns.some((it) => it.name === name)));
}

const digest = (text: string) => createHash("sha256").update(text).digest("hex").slice(0, 8);
const digestOf = (comments: Comments) => digest(JSON.stringify([...comments].filter(([, text]) => text !== "")));

function stampOf({ own, carried }: Wording, properties: Properties): string {
  const earlier = properties[DESCRIBED]?.split(".")[1] ?? digestOf(new Map());
  return `${digestOf(own)}.${carried ? digestOf(carried) : earlier}`;
}

export const isDescribed = (wording: Wording, properties: Properties) =>
  properties[DESCRIBED] === stampOf(wording, properties);

/** Those of the comments that coldtier did not write. */
export function byUsers({ comments, properties }: Labels): Comments {
  const written = new Set(properties[WRITTEN]?.split(","));
  return new Map([...comments].filter(([, text]) => text !== "" && !written.has(digest(text))));
}

/** The comments that an object should have in place of those `found`, and the properties that go with them. */
export function relabel(wording: Wording, found: Labels): Labels {
  const users = byUsers(found);
  const written = new Set<string>();
  const comments = new Map(
    [...found.comments].map(([name, text]) => {
      const earlier = users.has(name) ? [] : text.split("\n\n").filter((paragraph) => !paragraph.endsWith(SIGNATURE));
      const carried = wording.carried?.get(name) ?? earlier.join("\n\n");
      const wanted = [carried, wording.own.get(name)].filter(Boolean).join("\n\n");
      if (users.has(name) && text !== wanted) return [name, text];
      if (wanted) written.add(digest(wanted));
      return [name, wanted];
    }),
  );
  return {
    comments,
    properties: { [WRITTEN]: [...written].join(","), [DESCRIBED]: stampOf(wording, found.properties) },
  };
}

/** The labels of an object that is about to be created. */
export function firstLabels(wording: Wording): Labels {
  const names = [...wording.own.keys(), ...(wording.carried?.keys() ?? [])];
  return relabel(wording, { comments: new Map(names.map((name) => [name, ""])), properties: {} });
}

/** It has every column, with or without a comment. */
export async function readLabels(project: Project, object: TableName): Promise<Labels> {
  const lakehouse = await project.lakehouse();
  const properties = await lakehouse.properties(object);
  if (lakehouse.dialect.name === "duckdb") {
    const columns = await lakehouse.query(
      sql`
        SELECT column_name, comment FROM duckdb_columns()
        WHERE lower(concat_ws('.', database_name, schema_name, table_name)) = lower(${literal(displayName(object))})
      `,
      project,
    );
    const comments = columns.map(({ column_name, comment }) => [String(column_name), comment ?? ""] as const);
    return { properties, comments: new Map([[ITSELF, properties.comment ?? ""], ...comments]) };
  }
  // The columns come first. Headings and blank lines, which have no type, set off what follows.
  const rows = await lakehouse.query(sql`DESCRIBE TABLE EXTENDED ${qualified(object)}`, project);
  const end = rows.findIndex(({ data_type }) => !data_type);
  const details = rows.slice(rows.findLastIndex(({ col_name }) => col_name === "# Detailed Table Information"));
  const own = details.find(({ col_name }) => col_name === "Comment")?.data_type ?? "";
  const comments = rows.slice(0, end).map(({ col_name, comment }) => [String(col_name), comment ?? ""] as const);
  return { properties, comments: new Map([[ITSELF, own], ...comments]) };
}

/** Writes those of the `wanted` comments that differ. No row depends on them, so a refusal is only a warning. */
export async function writeLabels(
  project: Project,
  { table, object, kind }: { table: string; object: TableName; kind: Kind },
  found: Labels,
  wanted: Labels,
): Promise<void> {
  const comments = new Map([...wanted.comments].filter(([name, text]) => text !== (found.comments.get(name) ?? "")));
  try {
    await executeAll(project, setLabels(object, kind, found.properties, { ...wanted, comments }));
  } catch (error) {
    if (!hasCode(error, "LAKEHOUSE_DENIED", "LAKEHOUSE_FAILED", "LAKEHOUSE_CONFLICT")) throw error;
    const message = `The comments on ${displayName(object)} are not up to date. The next deployment tries again. ${error.message}`;
    project.notify({ kind: "warning", table, message });
  }
}
