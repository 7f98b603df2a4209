import { setTimeout } from "node:timers/promises";

const PAUSE_MS = 5000;

/** Does `work` again, a few seconds apart, while its result `isWaiting` and the `deadline` has not passed. */
export async function untilSettled<T>(
  work: (earlier: T | undefined) => Promise<T>,
  isWaiting: (result: T) => boolean,
  { deadline, signal }: { deadline: number; signal: AbortSignal | undefined },
): Promise<T> {
  let result = await work(undefined);
  while (isWaiting(result) && Date.now() < deadline) {
    await setTimeout(Math.min(PAUSE_MS, deadline - Date.now()), undefined, { signal });
    result = await work(result);
  }
  return result;
}
