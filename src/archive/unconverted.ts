import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import { qualified, sql } from "../sql/fragment.ts";
import { all } from "../sql/query.ts";
import { anyRow } from "./any-row.ts";
import { conversionOf, earlierForms, retypedColumns } from "./conversions.ts";
import type { Definition } from "./definition.ts";
import { outputsOf } from "./definition.ts";
import { hasOnlyEarlier } from "./statements/filled.ts";

/** The problem with the first of these retyped columns that has no conversion, and needs one in a row that is `wanted`. */
export async function findUnconverted(
  project: Project,
  definition: Definition,
  { wanted = sql`TRUE`, columns = definition.columns }: { wanted?: Sql; columns?: Definition["columns"] } = {},
): Promise<Problem | undefined> {
  const { table } = definition;
  const archive = qualified(outputsOf(project.config.lakehouse, table).archive);
  for (const column of retypedColumns(definition).filter((each) => columns.includes(each))) {
    const { by, objection = "Their conversion has yet to be checked." } = conversionOf(definition, column) ?? {};
    if (by !== undefined || !(await anyRow(project, archive, all(wanted, hasOnlyEarlier(definition, column)))))
      continue;
    const earlier = earlierForms(definition, column).map(({ name }) => name);
    const deploy = (...flags: string[]) => `\`${command(project, "deploy-views", table, ...flags)}\``;
    const setting = `converted: {${JSON.stringify(column.name)}: ${JSON.stringify(`${earlier[0]} * 100`)}}`;
    return {
      code: "NOT_CONVERTED",
      kind: "check",
      table,
      message: `Rows from before ${column.name} was retyped have their values in ${earlier.join(" or ")}. ${objection}`,
      hint:
        `Under tables.${table}, say what Postgres made of those values, in the lakehouse's SQL, as in \`${setting}\`. ` +
        `Then run ${deploy()}, which checks it. If it fails only for rows that were changed meanwhile, run ${deploy("--keep-both")}.`,
    };
  }
  return undefined;
}

/** For a command that would otherwise take NULL for such a row's value. */
export async function requireConverted(...asked: Parameters<typeof findUnconverted>): Promise<void> {
  const problem = await findUnconverted(...asked);
  if (problem) throw new ColdtierError(problem);
}
