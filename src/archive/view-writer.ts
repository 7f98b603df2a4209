import { createHash } from "node:crypto";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { databricks } from "../sql/dialect.ts";
import { perEngine, qualified, type Sql, sql, type TableName } from "../sql/fragment.ts";
import { byUsers, DESCRIBED, firstLabels, readLabels, relabel, type Wording, writeLabels } from "./comments.ts";
import type { Definition } from "./definition.ts";
import { executeAll } from "./objects.ts";
import { type Comments, ITSELF, type Labels, type Properties, setProperties } from "./statements/labels.ts";
import { alterView, createView, marker } from "./statements/objects.ts";

/** A view as it should be. */
export interface View {
  name: TableName;
  definition: Definition;
  query: Sql;
  wording: Wording;
  properties?: Properties;
}

const REVISION = "coldtier.revision";
/** Users' comments, for as long as the view may be without them. In hex, of which Spark redacts nothing. */
const SET_ASIDE = "coldtier.set_aside";

/** A view keeps the column types that it was defined with, so they count even where its text stays the same. */
function propertiesOf({ definition, query, properties }: View): Properties {
  const text = JSON.stringify([query.render(databricks), definition.columns.map(({ type }) => type)]);
  const revision = createHash("sha256").update(text).digest("hex").slice(0, 12);
  return { ...marker(definition.table), ...properties, [REVISION]: revision };
}

export const hasQuery = (view: View, found: Properties) => found[REVISION] === propertiesOf(view)[REVISION];

function creation(view: View, { comments, properties }: Labels, options?: { replaces: boolean }): Sql {
  const body = { columns: view.definition.columns.map(({ name }) => name), query: view.query };
  const { [SET_ASIDE]: _, ...others } = properties;
  return createView(view.name, body, { comments, properties: { ...others, ...propertiesOf(view) } }, options);
}

export function createStatement(view: View): Sql {
  const { comments, properties } = firstLabels(view.wording);
  return creation(view, { comments, properties });
}

/** Gives a view its query and its comments, and keeps those that users wrote, wherever an earlier try was cut short. */
export async function updateView(project: Project, view: View): Promise<void> {
  const { name, definition } = view;
  let found = await readLabels(project, name);
  const present = { ...found, comments: commentsToGoOn(definition, found) };
  const wanted = relabel(view.wording, present);
  const onColumns = (comments: Comments) => [...comments].filter(([column, text]) => column !== ITSELF && text !== "");
  const hasColumnComments = onColumns(wanted.comments).length + onColumns(found.comments).length > 0;
  const needsComments = hasColumnComments || wanted.comments.get(ITSELF) !== found.comments.get(ITSELF);
  if (needsComments && !(await hasGrants(project, name))) {
    const labels = { ...wanted, properties: { ...found.properties, ...wanted.properties } };
    return executeAll(project, [creation(view, labels, { replaces: true })]);
  }

  const set = async (changes: Properties) => {
    await executeAll(project, [setProperties(name, found.properties, changes, "VIEW")]);
    found = { ...found, properties: { ...found.properties, ...changes } };
  };
  if (!hasQuery(view, found.properties)) {
    const aside = Buffer.from(JSON.stringify([...byUsers(present)])).toString("hex");
    await set({ [REVISION]: "", [DESCRIBED]: "", [SET_ASIDE]: aside });
    await executeAll(project, [alterView(name, view.query, found.properties)]);
    await set(propertiesOf(view));
    const { comments } = await readLabels(project, name);
    found = { ...found, comments: new Map([[ITSELF, comments.get(ITSELF) ?? ""]]) };
  }
  const labels = { ...wanted, properties: { ...wanted.properties, [SET_ASIDE]: "" } };
  await writeLabels(project, { table: definition.table, object: name, kind: "VIEW" }, found, labels);
}

/** The view's comments, by the definition's columns. A comment follows a rename. */
function commentsToGoOn({ columns }: Definition, { comments, properties }: Labels): Comments {
  const aside = new Map<string, string>(JSON.parse(Buffer.from(properties[SET_ASIDE] ?? "", "hex").toString() || "[]"));
  const under = (name: string) => comments.get(name) || aside.get(name);
  const formerName = (formerly: string[] = []) => formerly.findLast((name) => comments.has(name));
  return new Map([
    [ITSELF, under(ITSELF) ?? ""],
    ...columns.map(({ name, formerly }) => {
      const old = comments.has(name) ? undefined : formerName(formerly);
      return [name, under(old ?? name) ?? ""] as const;
    }),
  ]);
}

/** Open-source Spark cannot comment on a view that exists. It has no grants either, so there a view can be replaced. */
async function hasGrants(project: Project, view: TableName): Promise<boolean> {
  try {
    await executeAll(project, [perEngine({ databricks: sql`SHOW GRANTS ON TABLE ${qualified(view)}`, duckdb: sql`` })]);
    return true;
  } catch (error) {
    if (!hasCode(error, "LAKEHOUSE_FAILED", "LAKEHOUSE_DENIED")) throw error;
    return !/PARSE_SYNTAX_ERROR.*missing 'FUNCTIONS'/s.test(error.message);
  }
}
