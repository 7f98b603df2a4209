import { id, join, literal, nothing, perEngine, qualified, type Sql, sql, type TableName } from "../../sql/fragment.ts";

export type Properties = Record<string, string>;

/** By column, and under `ITSELF` the object's own. */
export type Comments = ReadonlyMap<string, string>;
export const ITSELF = "";

/** What the catalog says of an object. */
export interface Labels {
  comments: Comments;
  properties: Properties;
}

export type Kind = "TABLE" | "VIEW";

const keyword = (kind: Kind) => (kind === "VIEW" ? sql`VIEW` : sql`TABLE`);

export function setProperties(object: TableName, present: Properties, changes: Properties, kind: Kind = "TABLE"): Sql {
  return perEngine({
    databricks: sql`ALTER ${keyword(kind)} ${qualified(object)} SET ${propertyList(changes)}`,
    duckdb: sql`COMMENT ON ${keyword(kind)} ${qualified(object)} IS ${literal(JSON.stringify({ ...present, ...changes }))}`,
  });
}

/** Writes these comments, and then these properties. Each change to a table fails its other writers, so they are few. */
export function setLabels(object: TableName, kind: Kind, present: Properties, labels: Labels): Sql[] {
  const name = qualified(object);
  const own = labels.comments.get(ITSELF);
  const columns = [...labels.comments].filter(([column]) => column !== ITSELF);
  const oneByOne = columnComments(object, labels.comments);
  const together = sql`
    ALTER TABLE ${name} ALTER COLUMN
      ${join(
        columns.map(([column, text]) => sql`${id(column)} COMMENT ${literal(text)}`),
        ",\n",
      )}
  `;
  const onDelta = (statement: Sql) => perEngine({ databricks: statement, duckdb: nothing });
  return [
    ...(kind === "VIEW" ? oneByOne : oneByOne.map((duckdb) => perEngine({ databricks: nothing, duckdb }))),
    kind === "TABLE" && columns.length > 0 ? onDelta(together) : nothing,
    own === undefined ? nothing : onDelta(sql`COMMENT ON TABLE ${name} IS ${literal(own)}`),
    perEngine({
      databricks: setProperties(object, present, labels.properties, kind),
      duckdb: setProperties(object, present, inDuckDb(labels), kind),
    }),
  ];
}

export function commentClause(comments: Comments, name: string): Sql {
  const text = comments.get(name);
  return text ? sql` COMMENT ${literal(text)}` : nothing;
}

function columnComments(object: TableName, comments: Comments): Sql[] {
  return [...comments].flatMap(([column, text]) =>
    column === ITSELF ? [] : [sql`COMMENT ON COLUMN ${qualified(object)}.${id(column)} IS ${literal(text)}`],
  );
}

export function propertyList(properties: Properties): Sql {
  const entries = Object.entries(properties).map(([name, value]) => sql`${literal(name)} = ${literal(value)}`);
  return sql`
    TBLPROPERTIES (
      ${join(entries, ",\n")}
    )
  `;
}

/** DuckDB's comment on an object holds its properties, so there the description is one of them. */
function inDuckDb({ comments, properties }: Labels): Properties {
  const comment = comments.get(ITSELF);
  return comment === undefined ? properties : { ...properties, comment };
}

/** In one transaction, so that a kill leaves no object of ours unmarked. */
export function withLabels(create: Sql, kind: Kind, object: TableName, labels: Labels): Sql {
  const statements = [
    create,
    setProperties(object, {}, inDuckDb(labels), kind),
    ...columnComments(object, labels.comments),
  ];
  return sql`
    BEGIN;
    ${join(
      statements.map((statement) => sql`${statement};`),
      "\n",
    )}
    COMMIT
  `;
}
