import { type Problem, toProblem } from "../errors.ts";
import { listSources, pickSource } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { type EnableOptions, type EnableResult, enableSync } from "./enable.ts";

export interface EnableAllOptions extends Omit<EnableOptions, "table"> {
  /** Default: every ChronoTable and RollUp that is not excluded. */
  tables?: readonly string[] | undefined;
}

export interface EnableAllResult {
  dryRun: boolean;
  tables: ((EnableResult & { problem?: undefined }) | { table: string; problem: Problem })[];
}

/** `enableSync` for one table after another. An unknown name stops it before it writes; other trouble holds up no other table. */
export async function enableSyncAll(
  project: Project,
  { tables: named = [], ...options }: EnableAllOptions = {},
): Promise<EnableAllResult> {
  const sources = await inPostgres(project, listSources);
  const chosen =
    named.length > 0
      ? named.map((name) => pickSource(sources, name))
      : sources.filter(({ table }) => !project.config.exclude.includes(table));
  if (chosen.length === 0) project.notify({ kind: "warning", message: "LakeTS has no table that is not excluded." });
  const tables: EnableAllResult["tables"] = [];
  for (const { table, relation } of new Set(chosen)) {
    project.signal?.throwIfAborted();
    tables.push(
      await enableSync(project, { ...options, table: relation }).catch((error) => ({
        table,
        problem: toProblem(error, table),
      })),
    );
  }
  return { dryRun: Boolean(options.dryRun), tables };
}
