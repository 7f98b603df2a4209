import { setTimeout as sleep } from "node:timers/promises";
import { retrying } from "../retry.ts";

const PATIENCE_MS = 300_000;

export interface Patience {
  /** Whether this failure will pass. */
  passes(error: Error): boolean;
  /** The reply's `Retry-After`. */
  retryAfter(error: Error): string | null | undefined;
  signal: AbortSignal | undefined;
}

/** Asks a busy workspace again for up to five minutes: when it says, or else ever less often. */
export function patiently<T>(
  ask: (attempt: number) => Promise<T>,
  { passes, retryAfter, signal }: Patience,
): Promise<T> {
  const deadline = Date.now() + PATIENCE_MS;
  const wished = (error: Error) => Number(/^\d+$/.exec(retryAfter(error) ?? "")?.[0]) * 1000;
  return retrying(ask, {
    retries: Number.POSITIVE_INFINITY,
    maxRetryTime: PATIENCE_MS,
    minTimeout: 150,
    maxTimeout: 10_000,
    randomize: true,
    signal,
    // A retry that is not consumed gets no backoff on top of the wait.
    shouldConsumeRetry: ({ error }) => Number.isNaN(wished(error)),
    async shouldRetry({ error }) {
      if (!passes(error) || Date.now() + wished(error) > deadline) return false;
      if (wished(error) > 0) await sleep(wished(error), undefined, { signal });
      return true;
    },
  });
}
