import { policyIn, readProperties } from "../../src/archive/properties.ts";
import { readState } from "../../src/archive/state.ts";
import { HISTORY_SHIFTED } from "../../src/archive/statements/continuity.ts";
import { stopIn } from "../../src/archive/stops.ts";
import { settingsOf } from "../../src/config/config.ts";
import type { Project } from "../../src/project.ts";
import { jobSteps, scriptsOf } from "../support/job.ts";
import { demand } from "./model.ts";

/** What the engine says to a job that was written for other columns. */
const OTHER_COLUMNS = /Binder Error: .*(not found|does not have a column|not have a column named)/s;

/** The refresh job, as it was last deployed. Its runs move a statement at a time, and may overlap. */
export async function deployJob(project: Project, log: (line: string) => void) {
  const lakehouse = await project.lakehouse();
  const deployed = async () => (await readState(project, "metrics")).definition;
  const runs = new Map<string, ReturnType<typeof jobSteps>>();
  let definition = await deployed();

  async function script() {
    // The policy on record stands for the clock.
    const policySeconds = policyIn(await readProperties(project, "metrics"));
    const guard = settingsOf(project.config, { ...definition, policySeconds });
    return jobSteps(lakehouse, await scriptsOf(project, definition, guard));
  }

  return {
    async redeploy() {
      definition = await deployed();
    },
    kill: (run: string) => runs.delete(run),

    /** Returns the cause if the run fails. `check` follows each statement. */
    async advance(run: string, statements: number, check: () => Promise<void>) {
      const left = runs.get(run) ?? (await script());
      runs.delete(run);
      for (const statement of left.slice(0, statements)) {
        try {
          await statement();
        } catch ({ message }) {
          const cause = stopIn(project, "metrics", message)?.code;
          const isKnown = cause || message.includes(HISTORY_SHIFTED) || OTHER_COLUMNS.test(message);
          demand(isKnown, `The job failed without naming a cause: ${message}`);
          log(`the job fails: ${cause ?? message.split("\n")[0]}`);
          return cause ?? "HISTORY_CHANGED";
        }
        await check();
      }
      if (left.length > statements) runs.set(run, left.slice(statements));
      return undefined;
    },
  };
}
