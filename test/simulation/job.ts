import { policyIn, readProperties } from "../../src/archive/properties.ts";
import { readState } from "../../src/archive/state.ts";
import { HISTORY_SHIFTED } from "../../src/archive/statements/merge.ts";
import { stopIn } from "../../src/archive/stops.ts";
import { settingsOf } from "../../src/config/config.ts";
import type { Project } from "../../src/project.ts";
import { jobSteps, scriptsOf } from "../support/job.ts";
import type { Stage } from "./stage.ts";
import { isInLake } from "./tiers.ts";

/** What the engine says to a job that was written for other columns. */
const OTHER_COLUMNS =
  /Binder Error: .*(not found|does not have a column|not have a column named|for a LATERAL reference)/s;

/** The refresh job, as it was last deployed. Its runs move a statement at a time, and may overlap. */
export async function deployJob({ world, judge, log, checkArchive }: Stage, project: Project) {
  const lakehouse = await project.lakehouse();
  const deployed = async () => (await readState(project, "metrics")).definition;
  const runs = new Map<string, ReturnType<typeof jobSteps>>();
  let definition = await deployed();
  let { policySeconds } = definition;

  async function script() {
    // The policy on record stands for the clock.
    if (await isInLake(world)) policySeconds = policyIn(await readProperties(project, "metrics"));
    const guard = settingsOf(project.config, { ...definition, policySeconds });
    return jobSteps(lakehouse, await scriptsOf(project, definition, guard));
  }

  return {
    async redeploy() {
      // Where there is nothing to deploy, the job stays as it is.
      definition = await deployed().catch(() => definition);
    },
    kill: (run: string) => runs.delete(run),

    /** Returns the cause if the run fails. The archive is checked after each statement. */
    async advance(run: string, statements: number) {
      const left = runs.get(run) ?? (await script());
      runs.delete(run);
      for (const statement of left.slice(0, statements)) {
        try {
          await statement();
        } catch ({ message }) {
          const cause = stopIn(project, "metrics", message)?.code;
          judge.demand(cause || message.includes(HISTORY_SHIFTED), `UNNAMED: the job failed with: ${message}`, [
            OTHER_COLUMNS.test(message) && "has not deployed",
            !(await isInLake(world)) && "gives up the archive",
          ]);
          log(`the job fails: ${cause ?? message.split("\n")[0]}`);
          return cause ?? "HISTORY_CHANGED";
        }
        await checkArchive();
      }
      if (left.length > statements) runs.set(run, left.slice(statements));
      return undefined;
    },
  };
}
