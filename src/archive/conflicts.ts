import { ColdtierError, hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { outputsOf } from "./definition.ts";
import type { OwnObjects } from "./objects.ts";
import { setProperties } from "./statements/labels.ts";
import { CONFLICT_PROPERTIES } from "./statements/objects.ts";

/** The archive, its ledger and its log, as far as they no longer make two writers conflict. `own` spares reading their properties. */
export async function findLaxTables(project: Project, table: string, own?: OwnObjects) {
  const lakehouse = await project.lakehouse();
  const outputs = outputsOf(project.config.lakehouse, table);
  // What is missing has an error of its own.
  const unlessMissing = (error: unknown) => (hasCode(error, "LAKEHOUSE_NOT_FOUND") ? undefined : Promise.reject(error));
  const found = [];
  for (const role of ["archive", "ledger", "log"] as const) {
    const properties = (own ? own[role] : await lakehouse.properties(outputs[role]).catch(unlessMissing)) ?? {};
    const changed = Object.entries(CONFLICT_PROPERTIES).flatMap(([name, value]) =>
      (properties[name] ?? value).toLowerCase() === value.toLowerCase() ? [] : `${name} = ${properties[name]}`,
    );
    if (changed.length === 0) continue;
    const fault = `${displayName(outputs[role])} has ${changed.join(" and ")}, under which two writers can both commit.`;
    found.push({ fault, statement: setProperties(outputs[role], properties, CONFLICT_PROPERTIES) });
  }
  return found;
}

/** Databricks may turn deletion vectors on by itself. This turns them off again, or fails, before anything is written. */
export async function restoreConflicts(project: Project, table: string, own?: OwnObjects): Promise<void> {
  const lakehouse = await project.lakehouse();
  for (const { fault, statement } of await findLaxTables(project, table, own)) {
    await lakehouse.query(statement, project).catch((cause) => {
      if (!hasCode(cause, "LAKEHOUSE_DENIED", "LAKEHOUSE_FAILED")) throw cause;
      const hint = `Have its owner run:\n${statement.render(lakehouse.dialect)};`;
      throw new ColdtierError({
        code: "WRITERS_MAY_RACE",
        kind: "check",
        table,
        message: `${fault} ${cause.message}`,
        hint,
        cause,
      });
    });
    project.notify({ kind: "warning", table, message: `${fault} That has been set back.` });
  }
}
