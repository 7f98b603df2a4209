import { play } from "./play.ts";
import type { Story } from "./story.ts";

/** A story takes seconds to play, so the search stops here with the shortest so far. */
const PATIENCE_MS = 300_000;

/** Faults are of one kind if their messages begin with the same word, such as `LOST:`. */
const kindOf = ({ message }: Error) => message.split(" ")[0];

/** Leaves out ever smaller stretches of steps for as long as the same kind of fault remains, and returns the last one. */
export async function shrink(story: Story, fault: Error) {
  const deadline = Date.now() + PATIENCE_MS;
  let { steps } = story;
  let last = fault;
  for (let size = 2 ** Math.floor(Math.log2(steps.length)); size >= 1; size /= 2) {
    for (let end = steps.length; end > 0 && Date.now() < deadline; end -= size) {
      const fewer = steps.filter((_, index) => index < end - size || index >= end);
      const found = await play({ ...story, steps: fewer }).catch((error: Error) => error);
      if (found instanceof Error && kindOf(found) === kindOf(fault)) [steps, last] = [fewer, found];
    }
  }
  return last;
}
