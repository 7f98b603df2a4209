import { vi } from "vitest";
import { createProgram } from "../../src/cli/program.ts";
import type { Output } from "../../src/cli/run.ts";
import { type Problem, toProblem } from "../../src/errors.ts";
import type { Lakebase } from "../../src/lakebase/lakebase.ts";
import type { Lakehouse } from "../../src/lakehouse/lakehouse.ts";
import * as opening from "../../src/open.ts";
import type { Project } from "../../src/project.ts";
import { Killed } from "../support/faults.ts";
import { demand } from "./excuses.ts";

/** Called before each statement, with whether the command has a session in Postgres. It may throw `Killed`. */
export type Before = (inPostgres: boolean) => Promise<void>;

export interface Outcome {
  result: unknown;
  problems: Problem[];
  wasKilled: boolean;
}

/** Runs a command line on a project, and returns what it would have printed. Calls may nest. */
export async function runCommand(project: Project, line: string, before: Before = async () => {}): Promise<Outcome> {
  demand(/^coldtier [\w :.=-]+$/.test(line), `A shell would not take this as it stands: ${line}`);
  let outcome: Omit<Outcome, "wasKilled"> | undefined;
  const { watched, ended } = await watch(project, before);
  vi.spyOn(opening, "withProject").mockImplementationOnce(async (_, work) => {
    const output = (await work(watched).catch((error) => ({ problems: [toProblem(error)] }))) as Output;
    outcome = { result: output.result, problems: output.problems?.filter((each) => each !== undefined) ?? [] };
    return { lines: [] } as never;
  });
  await createProgram().parseAsync(line.split(" ").slice(1), { from: "user" });
  const wasKilled = await ended();
  demand(outcome, `The command line was refused: ${line}`);
  return { ...outcome, wasKilled };
}

async function watch(project: Project, before: Before) {
  const [lakehouse, lakebase] = await Promise.all([project.lakehouse(), project.lakebase()]);
  const running = new Set<Promise<unknown>>();
  let sessions = 0;
  let killed = false;
  let turn = Promise.resolve();

  /** A command may send several statements at once. All of them wait for `before`, and none follows a kill. */
  const guarded =
    <Args extends unknown[], Result>(send: (...args: Args) => Promise<Result>) =>
    (...args: Args) => {
      turn = turn.then(() => before(sessions > 0));
      turn.catch((error) => (killed ||= error instanceof Killed));
      const sent = turn.then(() => send(...args));
      running.add(sent);
      return sent;
    };

  const house: Lakehouse = { ...lakehouse, query: guarded(lakehouse.query), columns: guarded(lakehouse.columns) };
  const base: Lakebase = {
    ...lakebase,
    withConnection: (work) =>
      lakebase.withConnection(async ({ query, script, copy }) => {
        sessions++;
        try {
          return await work({ query: guarded(query) as typeof query, script: guarded(script), copy: guarded(copy) });
        } finally {
          sessions--;
        }
      }),
  };
  return {
    watched: { ...project, lakehouse: async () => house, lakebase: async () => base },
    /** Whether it was killed. */
    async ended() {
      await Promise.allSettled(running);
      // A fault in `before` is the story's, whatever the command made of it.
      if (!killed) await turn;
      return killed;
    },
  };
}
