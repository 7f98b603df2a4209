import { createHash } from "node:crypto";
import { command } from "../command.ts";
import { settingsOf } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { databricks } from "../sql/dialect.ts";
import { displayName, qualified, type Sql, sql, type TableName } from "../sql/fragment.ts";
import { sameName } from "../text.ts";
import { type Definition, outputsOf, type Schemas } from "./definition.ts";
import { type ArchiveState, checkFormat } from "./state.ts";
import { alterView, createView, isMarked, marker } from "./statements/objects.ts";
import { subjectOf } from "./statements/subject.ts";
import { currentQuery, latestQuery } from "./statements/views.ts";

type Role = keyof ReturnType<typeof outputsOf>;

/** The properties of those of a table's objects that exist and are coldtier's. */
export type OwnObjects = Partial<Record<Role, Record<string, string>>>;

/** `present` lists the output schema. Fails if a name that is needed belongs to something else. */
export async function inspectObjects(project: Project, table: string, present: readonly string[]): Promise<OwnObjects> {
  const lakehouse = await project.lakehouse();
  const own: OwnObjects = {};
  for (const [role, object] of Object.entries(outputsOf(project.config.lakehouse, table)) as [Role, TableName][]) {
    if (!present.some((name) => sameName(name, object.name))) continue;
    const properties = await lakehouse.properties(object);
    if (isMarked(properties, table)) {
      checkFormat(object, properties["coldtier.format"]);
      own[role] = properties;
    } else if (role !== "latest" || project.config.tables.get(table)?.latestBy?.length) {
      throw new ColdtierError({
        code: "FOREIGN_OBJECT",
        table,
        message: `${displayName(object)} exists, and lacks the properties by which coldtier knows its own.`,
        hint: `It may hold the only copy of its rows, so keep it. Give it another name or choose another output_schema, and run \`${command(project, "deploy-views", table)}\`. Or add the table to \`exclude\`.`,
      });
    }
  }
  return own;
}

/** One step of a plan: what it does, in words, and the statements that do it. */
export interface Change {
  description: string;
  statements: Sql[];
}

/** What the views depend on besides the definition. */
export interface ViewSettings {
  latestBy: string[] | undefined;
  prunedUntil: string | undefined;
}

const WEEK_MS = 7 * 86_400_000;

/** A time before which the history is mostly a prune's deletes. It moves a week at a time, so the view seldom changes. */
export function prunedUntilOf({ config }: Project, state: ArchiveState | undefined): string | undefined {
  const end = state && settingsOf(config, state.definition).prune ? state.sealing?.ranges.at(-1)?.to : undefined;
  return end && new Date(Math.ceil(Date.parse(end) / WEEK_MS) * WEEK_MS).toISOString();
}

export function viewChanges(
  schemas: Schemas,
  definition: Definition,
  { latestBy, prunedUntil }: ViewSettings,
  own: OwnObjects,
): Change[] {
  const outputs = outputsOf(schemas, definition.table);
  const subject = subjectOf(schemas, definition);
  const queries = {
    current: currentQuery(subject, prunedUntil),
    latest: latestBy && latestQuery(subject, qualified(outputs.current), latestBy),
  };
  return (["current", "latest"] as const).flatMap((role): Change[] => {
    const [view, query, found] = [outputs[role], queries[role], own[role]];
    const change = (verb: string, statements: Sql[]) => [
      { description: `${verb} the view ${displayName(view)}`, statements },
    ];
    if (!query) return found ? change("drop", [sql`DROP VIEW ${qualified(view)}`]) : [];
    // A view keeps the column types that it was defined with, so they count even where its text stays the same.
    const text = JSON.stringify([query.render(databricks), definition.columns.map(({ type }) => type)]);
    const properties = marker(definition.table, createHash("sha256").update(text).digest("hex").slice(0, 12));
    if (!found) return change("create", [createView(view, query, properties)]);
    return found["coldtier.revision"] === properties["coldtier.revision"]
      ? []
      : change("update", alterView(view, query, properties));
  });
}

/** Runs statements in turn, but for those that are empty on this engine. */
export async function executeAll(project: Project, statements: readonly Sql[]): Promise<void> {
  const lakehouse = await project.lakehouse();
  for (const statement of statements) {
    if (statement.render(lakehouse.dialect) !== "") await lakehouse.query(statement, project);
  }
}
