import type { Command } from "commander";
import { type DeployJobsOptions, type DeployJobsResult, deployJobs } from "../jobs/deploy.ts";
import { count } from "../text.ts";
import { examples, runInProject } from "./run.ts";
import { type Line, table } from "./terminal.ts";

export function addDeployJobs(program: Command): void {
  program
    .command("deploy-jobs")
    .description("create or update the refresh, maintenance, re-heat and evict jobs over REST")
    .option("--remove", "delete the jobs and their files, and leave all data")
    .option("--force", "also write jobs that look current, which undoes edits made in the UI")
    .option("--dry-run", "show the plan, and change nothing")
    .addHelpText("after", examples("deploy-jobs --dry-run", "deploy-jobs --target prod", "deploy-jobs --remove"))
    .action((flags: DeployJobsOptions, command: Command) =>
      runInProject(command, async (project) => {
        const result = await deployJobs(project, flags);
        return { result, lines: describe(result) };
      }),
    );
}

function describe({ jobs, files, install, dryRun, workspace }: DeployJobsResult): Line[] {
  const rows = [
    ...(install && install.outcome !== "unchanged"
      ? [[install.outcome === "installed" ? "create" : "update", "schema", "coldtier, in Postgres", ""]]
      : []),
    ...jobs.map(({ action, name, url }) => [action, "job", name, url ?? ""]),
  ];
  const changedFiles = files.filter(({ action }) => action !== "keep");
  const changes = rows.filter(([action]) => action !== "keep").length + changedFiles.length;
  const summary = dryRun ? `Would make ${count(changes, "change")}` : `Made ${count(changes, "change")}`;
  return [
    ...(rows.length > 0 ? [...table(["action", "what", "name", "link"], rows), ""] : []),
    ...(changedFiles.length > 0
      ? [
          ...table(
            ["action", "file"],
            changedFiles.map(({ action, path }) => [action, path]),
          ),
          "",
        ]
      : []),
    `${changes === 0 ? "Nothing to change" : summary} in ${workspace}.`,
  ];
}
