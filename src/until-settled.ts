import { setTimeout } from "node:timers/promises";

const PAUSE_MS = 5000;
const FIRST_CHEAP_PAUSE_MS = 100;

/**
 * Does `work` again, a few seconds apart, while its result `isWaiting` and the `deadline` has not passed. Work that
 * `isCheap` is repeated sooner at first.
 */
export async function untilSettled<T>(
  work: (earlier: T | undefined) => Promise<T>,
  isWaiting: (result: T) => boolean,
  { deadline = Infinity, signal, isCheap }: { deadline?: number; signal: AbortSignal | undefined; isCheap?: boolean },
): Promise<T> {
  let result = await work(undefined);
  for (let pause = isCheap ? FIRST_CHEAP_PAUSE_MS : PAUSE_MS; isWaiting(result) && Date.now() < deadline; pause *= 2) {
    await setTimeout(Math.min(pause, PAUSE_MS, deadline - Date.now()), undefined, { signal });
    result = await work(result);
  }
  return result;
}
