import type { WarehouseInfo } from "../databricks/warehouses.ts";
import type { Workspace } from "../databricks/workspace.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { sameName } from "../text.ts";

export interface Choice {
  value: string;
  label: string;
}

/** Puts a question to the user, and returns the value of one of the choices. */
export type Ask = (question: string, choices: readonly Choice[]) => Promise<string>;

/** The only choice, or the one that the user picks; undefined if there is none. */
export async function choose(what: string, flag: string, choices: readonly Choice[], ask: Ask | undefined) {
  if (choices.length <= 1) return choices[0]?.value;
  if (ask) return ask(`Which ${what}?`, choices);
  throw new ColdtierError({
    code: "CHOICE_NEEDED",
    kind: "usage",
    message: `There is more than one ${what}.`,
    hint: `Pass one of:\n${choices.map(({ value, label }) => `${flag} ${value}${label === value ? "" : `  # ${label}`}`).join("\n")}`,
  });
}

/** Nothing, where this workspace lacks the API or the caller may not use it. */
async function listIfAble<T>(workspace: Workspace, path: string, field: string): Promise<T[]> {
  try {
    return await workspace.list<T>(path, field);
  } catch (error) {
    if (hasCode(error, "WORKSPACE_NOT_FOUND", "WORKSPACE_DENIED")) return [];
    throw error;
  }
}

/** Those that can run a job's SQL file, if there are any. With `name`, those so called. */
export async function warehouseChoices(workspace: Workspace, name?: string): Promise<Choice[]> {
  const all = await listIfAble<WarehouseInfo>(workspace, "/api/2.0/sql/warehouses", "warehouses");
  const capable = all.filter((each) => each.warehouse_type !== "CLASSIC");
  const fitting = name ? all.filter((each) => sameName(each.name, name)) : capable.length > 0 ? capable : all;
  return fitting.map(({ id, name }) => ({ value: id, label: name }));
}

interface Resource {
  name: string;
  status?: { default?: boolean; endpoint_type?: string; postgres_database?: string };
}

const children = <T = Resource>(workspace: Workspace, parent: string, kind: string) =>
  listIfAble<T>(workspace, `/api/2.0/postgres/${parent && `${parent}/`}${kind}`, kind.replace("-", "_"));

/** The read-write endpoint of each Lakebase project's default branch. */
export async function endpointChoices(workspace: Workspace): Promise<Choice[]> {
  const choices: Choice[] = [];
  for (const project of await children(workspace, "", "projects")) {
    const branches = await children(workspace, project.name, "branches");
    const defaults = branches.filter((branch) => branch.status?.default);
    for (const branch of defaults.length > 0 ? defaults : branches) {
      for (const { name, status } of await children(workspace, branch.name, "endpoints")) {
        if (status?.endpoint_type === "ENDPOINT_TYPE_READ_WRITE") choices.push({ value: name, label: name });
      }
    }
  }
  return choices;
}

/** The `catalog.schema` to which the feed carries `lakets_cdf`, if it has been started. */
export async function feedDestination(workspace: Workspace, endpoint: string, database: string) {
  const databases = await children(workspace, endpoint.replace(/\/endpoints\/.*/, ""), "databases");
  const own = databases.find((each) => each.status?.postgres_database === database);
  type Feed = { postgres_schema: string; catalog: string; schema: string };
  const feeds = own ? await children<Feed>(workspace, own.name, "cdf-configs") : [];
  const feed = feeds.find((each) => each.postgres_schema === "lakets_cdf");
  return feed && { catalog: feed.catalog, schema: feed.schema };
}
