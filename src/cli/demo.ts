import { basename, join, relative } from "node:path";
import type { Command } from "commander";
import { argument } from "../command.ts";
import { CONFIG_FILE } from "../config/load.ts";
import { demoSql } from "../demo/console.ts";
import { type DemoResult, demo } from "../demo/demo.ts";
import { DEMO_FOLDER } from "../demo/folder.ts";
import { count } from "../text.ts";
import { examples, run } from "./run.ts";
import { statusLines } from "./status.ts";
import { type Line, print, table } from "./terminal.ts";

interface Flags {
  folder?: string;
  dryRun?: boolean;
  postgres?: boolean;
  json?: boolean;
  verbose?: boolean;
}

export function addDemo(program: Command): void {
  const parent = program
    .command("demo")
    .description("run the whole loop on embedded engines, with no account and no server")
    .option("--folder <path>", `where to keep its databases (default: ${DEMO_FOLDER})`)
    .option("--dry-run", "say which folder it would write")
    .addHelpText("after", examples("demo", "demo --folder /tmp/try-coldtier"))
    .action((_: Flags, command: Command) =>
      run(command, async ({ signal, onNotice }) => {
        const { folder, dryRun, json, verbose } = command.optsWithGlobals<Flags>();
        const onStep = (step: string) => print(json ? process.stderr : process.stdout, [step]);
        const result = await demo({ folder, dryRun, signal, onStep, onNotice: verbose ? onNotice : undefined });
        return { result, lines: dryRun ? [`Would write the demo's databases to ${result.folder}.`] : ending(result) };
      }),
    );

  parent
    .command("sql")
    .description("run a statement on the demo's lakehouse (DuckDB), or on its Postgres")
    .argument("<statement>", "one SQL statement")
    .option("--postgres", "run it in Postgres; the feed then delivers what it wrote")
    .addHelpText("after", examples('demo sql "SELECT count(*) FROM lake.cold.metrics_all"'))
    .action((statement: string, _: Flags, command: Command) =>
      run(command, async ({ signal, onNotice }) => {
        const { folder, postgres, dryRun } = command.optsWithGlobals<Flags>();
        if (dryRun) return { result: { rows: [], events: 0 }, lines: [`Would run: ${statement}`] };
        const result = await demoSql({ statement, folder, postgres, signal, onNotice });
        const cells = result.rows.map((row) => Object.values(row).map((value) => value ?? "NULL"));
        const rows = result.rows[0] ? table(Object.keys(result.rows[0]), cells) : [];
        return {
          result,
          lines: [...rows, ...(result.events > 0 ? [`The feed delivered ${count(result.events, "event")}.`] : [])],
        };
      }),
    );
}

function ending({ folder, figures, status }: DemoResult): Line[] {
  const near = (path: string) => (relative(".", path).startsWith("..") ? path : relative(".", path) || ".");
  const script = process.argv[1] ?? "coldtier";
  const self = basename(script) === "coldtier" ? "coldtier" : `node ${argument(near(script))}`;
  const inProject = `${self} -c ${argument(near(join(folder, CONFIG_FILE)))}`;
  const sql = `${self} demo${near(folder) === DEMO_FOLDER ? "" : ` --folder ${argument(near(folder))}`} sql`;
  return [
    "",
    ...(status ? statusLines(status) : []),
    "",
    `The databases are in ${near(folder)}, with ${count(figures?.unapplied ?? 0, "new event")} waiting. Try:`,
    `  ${sql} "SELECT count(*), min(time), max(time) FROM lake.cold.metrics_all"`,
    `  ${inProject} refresh`,
    `  ${inProject} maintain`,
    `  ${inProject} verify`,
    `  ${sql} "SELECT * FROM lake.cold.metrics_latest ORDER BY device LIMIT 5"`,
    `  ${sql} --postgres "UPDATE metrics SET cpu = 0 WHERE time = current_date AND device = 'device-01'"`,
  ];
}
