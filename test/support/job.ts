import { refreshScript } from "../../src/archive/script.ts";
import { readState } from "../../src/archive/state.ts";
import type { Project } from "../../src/project.ts";

/** The refresh job of `metrics` as it would be generated now. It runs the statements from `from` up to `to`. */
export async function jobOf({ project }: { project: Project }, guard = {}) {
  const lakehouse = await project.lakehouse();
  const { definition } = await readState(project, "metrics");
  const script = refreshScript(project.config.lakehouse, definition, guard, lakehouse.dialect, project.config.target);
  const texts = script.split(";").slice(0, -1);
  return async (from = 0, to = texts.length) => {
    for (const text of texts.slice(from, to)) await lakehouse.query({ render: () => text } as never);
  };
}
