import { type RemoteResult, runMaintenanceJob, runRefreshJobs, runReheatJob } from "../jobs/remote.ts";
import type { Project } from "../project.ts";
import type { Output } from "./run.ts";
import { type Line, table } from "./terminal.ts";

/** `refresh --remote`. */
export async function refreshRemotely(
  project: Project,
  options: Parameters<typeof runRefreshJobs>[1],
): Promise<Output> {
  return present(await runRefreshJobs(project, options));
}

/** `reheat --remote`. */
export async function reheatRemotely(project: Project, options: Parameters<typeof runReheatJob>[1]): Promise<Output> {
  return present(await runReheatJob(project, options));
}

/** `maintain --remote`. */
export async function maintainRemotely(
  project: Project,
  options: Parameters<typeof runMaintenanceJob>[1],
): Promise<Output> {
  return present(await runMaintenanceJob(project, options));
}

function present(result: RemoteResult): Output {
  const lines = result.runs.flatMap(({ job, url, state, parameters, tasks }): Line[] => {
    const heading = state ? `"${job}" ended as ${state}: ${url}` : `Would start "${job}": ${url}`;
    if (!parameters)
      return [
        heading,
        ...table(
          ["table", "outcome"],
          tasks.map(({ task, state }) => [task, state ?? "not run"]),
        ),
      ];
    if (!state) return [heading, ...table(["parameter", "value"], Object.entries(parameters))];
    return [...tasks.flatMap(({ output }) => output?.trimEnd() || []), heading];
  });
  const problems = result.runs.flatMap((run) => [
    run.problem,
    ...run.tasks.flatMap(({ problem, problems }) => problems ?? problem),
  ]);
  return { result, lines, problems };
}
