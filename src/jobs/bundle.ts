import { posix } from "node:path";
import { parseDocument, stringify } from "yaml";
import type { Definition } from "../archive/definition.ts";
import type { Config } from "../config/config.ts";
import { sameName } from "../text.ts";
import { type Deployment, defineDeployment, folderOf, type Opened } from "./definitions.ts";
import { GENERATED } from "./generated.ts";
import { identityOf } from "./identity.ts";
import { filesOf } from "./plan.ts";
import { type JobDefinition, principalOf } from "./settings.ts";

export const BUNDLE_FILE = "databricks.yml";

function yamlFile(content: object): string {
  // Databricks' CLI still reads some scalars, such as 0123 and 2024-03-01, as YAML 1.1 does.
  return `# ${GENERATED}\n${stringify(content, { compat: "yaml-1.1", lineWidth: 0, aliasDuplicateObjects: false })}`;
}

export function includesOf(configs: readonly Config[]): string[] {
  return configs.map((config) => `${folderOf(config, "jobs")}/*.job.yml`);
}

/** A bundle knows its jobs by a state file in this folder. In the deployer's home, each deployer would create their own. */
const COMMON_FOLDER = "/Workspace/coldtier";

/** The targets that an earlier root file left in the deployer's home. Moving one would create its jobs a second time. */
export function targetsAtHome(configs: readonly Config[], earlier = ""): Config["target"][] {
  const root = parseDocument(earlier);
  return configs
    .filter((config) => {
      const path = ["targets", identityOf(config).target];
      return !config.jobs?.folder && root.hasIn(path) && !root.hasIn([...path, "workspace", "root_path"]);
    })
    .map(({ target }) => target);
}

/** The bundle's root file. It needs no lock, so that one target can be generated while others have none. */
export function bundleRoot(
  configs: readonly Config[],
  defaultTarget: string | undefined,
  atHome: readonly Config["target"][],
): string {
  const targets = configs.map((config) => {
    const { project, target } = identityOf(config);
    const { workspace: { host, workspaceId } = {}, jobs, runAs } = config;
    const root_path = atHome.includes(config.target)
      ? undefined
      : posix.join(jobs?.folder ?? COMMON_FOLDER, project, target, "bundle");
    const settings = {
      default: config.target === defaultTarget || undefined,
      workspace: host || root_path ? { host, workspace_id: workspaceId, root_path } : undefined,
      // A target's permissions also cover its folder, whose files the jobs' identity must read.
      permissions: runAs && [{ ...principalOf(runAs), level: "CAN_MANAGE" }],
    };
    return [target, settings];
  });
  const main = configs.find((config) => config.target === defaultTarget) ?? (configs[0] as Config);
  return yamlFile({
    bundle: { name: identityOf(main).project },
    include: includesOf(configs),
    // The default is the whole folder, with any secret in it. Each job's file adds the files that the job runs.
    sync: { paths: [BUNDLE_FILE] },
    targets: Object.fromEntries(targets),
  });
}

/** One target's job files, SQL and Python. With `ownRoot`, the root file is `bundleRoot`'s and not the user's. */
export function bundleFiles(
  opened: Opened,
  definitions: readonly Definition[],
  { ownRoot }: { ownRoot: boolean },
): Omit<Deployment, "jobs"> {
  const { config } = opened;
  const folder = folderOf(config, "jobs");
  const warehouseId = "warehouseId" in config.lakehouse ? config.lakehouse.warehouseId : undefined;
  const { jobs, files, warnings } = defineDeployment(opened, definitions, {
    warehouseId: warehouseId ?? "${var.warehouse_id}",
    deployer: "${workspace.current_user.userName}",
    pathOf: (file) => posix.relative(folder, file),
    fullPathOf: (file) => `\${workspace.file_path}/${file}`,
  });
  if (!config.jobs?.notify)
    warnings.push("Failures go to whoever deploys the bundle. If a service principal does, set `jobs.notify`.");
  const variables = warehouseId
    ? undefined
    : { warehouse_id: { description: "The SQL warehouse that runs the refresh." } };
  if (variables)
    warnings.push("The lakehouse is DuckDB, so the bundle takes its warehouse from --var warehouse_id=<id>.");

  for (const [index, job] of jobs.entries()) {
    const resources = { jobs: { [`${identityOf(config).project}_${job.key}`]: resourceOf(job, ownRoot) } };
    // Git may ignore the bundled file, and then only `include` has it uploaded.
    const own = { sync: ownRoot || job.key === "maintain" ? { include: filesOf(job.settings) } : undefined, resources };
    const content = config.target ? { targets: { [config.target]: own } } : own;
    files.set(`${folder}/${job.key}.job.yml`, yamlFile({ variables: index === 0 ? variables : undefined, ...content }));
  }
  return { files, warnings };
}

/** The root file lets the jobs' identity manage them all, and Databricks' CLI warns of a principal that is listed twice. */
function resourceOf({ settings, permissions }: JobDefinition, ownRoot: boolean): object {
  const isRunner = (principal: object) => sameName(JSON.stringify(principal), JSON.stringify(settings.run_as ?? ""));
  const others = permissions?.filter(({ principal }) => !(ownRoot && isRunner(principal)));
  return { ...settings, permissions: others?.map(({ principal, level }) => ({ ...principal, level })) };
}
