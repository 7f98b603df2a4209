import { vi } from "vitest";

/** Timers fire at once where `isPause` says so of their delay, until the test ends or restores the result. Others, such as time limits, stay. */
export function skipPauses(isPause: (milliseconds: number) => boolean) {
  const later = setTimeout;
  return vi
    .spyOn(globalThis, "setTimeout")
    .mockImplementation((work, delay = 0, ...rest) => later(work, isPause(delay) ? 0 : delay, ...rest));
}
