import { Command } from "commander";
import { VERSION } from "../package.ts";
import { addCompletion } from "./completion.ts";
import { addDemo } from "./demo.ts";
import { addDeployJobs } from "./deploy-jobs.ts";
import { addDeployViews } from "./deploy-views.ts";
import { addDoctor } from "./doctor.ts";
import { addErase } from "./erase.ts";
import { addEvict } from "./evict.ts";
import { addGenerate } from "./generate.ts";
import { addInit } from "./init.ts";
import { addInstall } from "./install.ts";
import { addMaintain } from "./maintain.ts";
import { addRefresh } from "./refresh.ts";
import { addReheat } from "./reheat.ts";
import { addRestore } from "./restore.ts";
import { examples } from "./run.ts";
import { addStatus } from "./status.ts";
import { addSync } from "./sync.ts";
import { addVerify } from "./verify.ts";

/** In the order of `--help`. */
const COMMANDS: ((program: Command) => void)[] = [
  addDemo,
  addInit,
  addSync,
  addDeployViews,
  addRefresh,
  addMaintain,
  addReheat,
  addEvict,
  addRestore,
  addErase,
  addInstall,
  addGenerate,
  addDeployJobs,
  addStatus,
  addDoctor,
  addVerify,
  addCompletion,
];

export function createProgram(): Command {
  const program = new Command("coldtier")
    .description("One view of hot and cold rows, a durable archive and re-heating for LakeTS time series.")
    .version(VERSION)
    .option("-c, --config <file>", "the configuration file (default: coldtier.yml)")
    .option("-t, --target <name>", "the target to use, from `targets` in the configuration")
    .option("-p, --profile <name>", "the profile to use, from ~/.databrickscfg")
    .option("--json", "print the result as JSON")
    .option("--verbose", "print each statement to stderr")
    .configureHelp({ showGlobalOptions: true })
    .addHelpText("after", examples("demo", "init", "deploy-views"))
    .exitOverride();
  for (const add of COMMANDS) add(program);
  return program;
}
