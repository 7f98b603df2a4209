import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, type Sql, type TableName } from "../sql/fragment.ts";
import { sameName } from "../text.ts";
import { checkFormat, outputsOf, type Role } from "./definition.ts";
import type { Properties } from "./statements/labels.ts";
import { isMarked } from "./statements/objects.ts";

/** The properties of those of a table's objects that exist and are coldtier's. */
export type OwnObjects = Partial<Record<Role, Properties>>;

/** `present` lists the output schema. Fails if a name that the archive needs belongs to something else. */
export async function inspectObjects(project: Project, table: string, present: readonly string[]): Promise<OwnObjects> {
  const lakehouse = await project.lakehouse();
  const own: OwnObjects = {};
  for (const [role, object] of Object.entries(outputsOf(project.config.lakehouse, table)) as [Role, TableName][]) {
    if (!present.some((name) => sameName(name, object.name))) continue;
    const properties: Properties = await lakehouse
      .properties(object)
      .catch((error) => (role === "all" && hasCode(error, "LAKEHOUSE_DENIED") ? {} : Promise.reject(error)));
    if (isMarked(properties, table)) {
      checkFormat(object, properties["coldtier.format"]);
      own[role] = properties;
    } else if (role === "latest" ? project.config.tables.get(table)?.latestBy?.length : role !== "all") {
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

/** Runs statements in turn, but for those that are empty on this engine. */
export async function executeAll(project: Project, statements: readonly Sql[]): Promise<void> {
  const lakehouse = await project.lakehouse();
  for (const statement of statements) {
    if (statement.render(lakehouse.dialect) !== "") await lakehouse.query(statement, project);
  }
}

/** The names in the output schema. None if it does not exist. */
export const listOutputs = async (project: Project) =>
  (await (await project.lakehouse()).list(project.config.lakehouse.outputSchema)) ?? [];
