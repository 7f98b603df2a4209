import type { Command } from "commander";
import { install } from "../lakebase/install.ts";
import { examples, runInProject } from "./run.ts";

export function addInstall(program: Command): void {
  program
    .command("install")
    .description("create or upgrade the coldtier schema in Postgres")
    .option("--dry-run", "print the script, for review, and change nothing")
    .addHelpText("after", examples("install", "install --dry-run > coldtier.sql"))
    .action((flags: { dryRun?: boolean }, command: Command) =>
      runInProject(command, async (project) => {
        const result = await install(project, flags);
        const { outcome, version, revision, script } = result;
        const summary = {
          installed: `Installed version ${version} of the coldtier schema, at revision ${revision}.`,
          upgraded: `Upgraded the coldtier schema to version ${version}, revision ${revision}.`,
          unchanged: `The coldtier schema is up to date, at version ${version}, revision ${revision}.`,
        }[outcome];
        if (script && outcome === "unchanged") project.notify({ kind: "step", message: summary });
        return { result, lines: [script ?? summary] };
      }),
    );
}
