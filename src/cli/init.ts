import { type Command, Option } from "commander";
import { type InitOptions, init } from "../setup/init.ts";
import { count } from "../text.ts";
import { ask, onTerminal } from "./prompt.ts";
import { examples, run } from "./run.ts";

export function addInit(program: Command): void {
  program
    .command("init")
    .description("write coldtier.yml from what is in the workspace and in Lakebase")
    .option("--warehouse <id>", "the SQL warehouse: its id, HTTP path or name")
    .addOption(new Option("--duckdb <file>", "a DuckDB file, in place of a warehouse").conflicts("warehouse"))
    .option("--history-schema <catalog.schema>", "where the feed writes, or will")
    .option("--output-schema <catalog.schema>", "where views and archives go (default: coldtier, in the same catalog)")
    .option("--endpoint <name>", "the Lakebase endpoint: projects/P/branches/B/endpoints/E")
    .option("--database <name>", "the database at that endpoint (default: databricks_postgres)")
    .addOption(new Option("--url <url>", "any Postgres, in place of an endpoint").conflicts(["endpoint", "database"]))
    .option("--force", "replace the file if it exists")
    .option("--dry-run", "print the file rather than write it")
    .addHelpText("after", examples("init", "init --profile prod --history-schema main.cdf --dry-run"))
    .action((flags: InitOptions, command: Command) =>
      run(command, async ({ config, ...options }) => {
        const path = typeof config === "string" ? config : undefined;
        const result = await init({ ...options, ...flags, path, ask: onTerminal() ? ask : undefined });
        const wrote = `Wrote ${result.path}, with ${count(result.tables.length, "table")}.`;
        return { result, lines: result.dryRun ? [result.text.trimEnd()] : [wrote, ...nextSteps(result.next)] };
      }),
    );
}

export function nextSteps(steps: readonly string[]): string[] {
  return ["", "Next:", ...steps.map((step) => `  ${step}`)];
}
