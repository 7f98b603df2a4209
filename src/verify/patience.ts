import { untilSettled } from "../until-settled.ts";
import type { Snapshot } from "./snapshot.ts";

export interface Patience {
  snapshot: Snapshot;
  /** For how long after the snapshot a row may be on its way. Undefined: for any time, and nothing waits for it. */
  waitSeconds: number | undefined;
  signal: AbortSignal | undefined;
}

/** Looks at the lakehouse while rows are on their way. `look` is told if all of the snapshot's have arrived, or are overdue. */
export async function whenDelivered<T>(
  { snapshot, waitSeconds, signal }: Patience,
  look: (everything: boolean) => Promise<T>,
  isUndelivered: (found: T) => boolean,
): Promise<T> {
  const deadline = snapshot.takenAt + (waitSeconds ?? Infinity) * 1000;
  // The feed is asked first, so that the history is read after whatever it has vouched for.
  const lookNow = async () => look(Date.now() >= deadline || (await snapshot.feedHasPassed()));
  if (waitSeconds === undefined) return lookNow();
  const found = await untilSettled(lookNow, isUndelivered, { deadline, signal });
  return isUndelivered(found) ? look(true) : found;
}
