import { JOBS_API } from "./jobs.ts";
import type { Workspace } from "./workspace.ts";

const FRESH_MS = 60_000;

/** For work that asks about the same jobs table after table. An answer lasts a minute, or until a job is changed. */
export function rememberingJobs(workspace: Workspace): Workspace {
  const answers = new Map<string, { askedAt: number; answer: Promise<unknown> }>();
  async function recall<T>(question: [path: string, ...unknown[]], ask: () => Promise<T>): Promise<T> {
    if (!question[0].startsWith(JOBS_API)) return ask();
    const key = JSON.stringify(question);
    let known = answers.get(key);
    if (!known || Date.now() - known.askedAt > FRESH_MS) known = { askedAt: Date.now(), answer: ask() };
    answers.set(key, known);
    return structuredClone(await known.answer) as T;
  }
  return {
    ...workspace,
    get: (...question) => recall(question, () => workspace.get(...question)),
    list: (...question) => recall(question, () => workspace.list(...question)),
    post: <T>(...request: Parameters<Workspace["post"]>) =>
      workspace.post<T>(...request).finally(() => request[0].startsWith(JOBS_API) && answers.clear()),
  };
}
