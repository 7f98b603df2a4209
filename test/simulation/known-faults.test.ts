// A known fault is on the list only for as long as its story shows it. Whoever mends one moves its story to `fixed.test.ts`.
import { expect, test } from "vitest";
import { KNOWN_FAULTS, type KnownFault } from "./excuses.ts";
import { play } from "./play.ts";
import { alter, DELIVER, insert, LOOK_BACK, PASS, remove, run, TOGGLE_SYNC } from "./steps.ts";
import { type Story, story } from "./story.ts";

/** The first day has been dropped and sealed. */
const COLD = { maintained: true, age: 1 };

const STORIES: Record<KnownFault, Story> = {
  "respelled twice": story({}, TOGGLE_SYNC, alter("respell"), TOGGLE_SYNC, insert(4), PASS, PASS),
  "late row lingers": story(COLD, insert(0), PASS, remove(16), { kind: "feed", does: "move to _1" }),
  "keyed row blanked": story({ config: { key: true, gate: false }, age: 1 }, alter("rescale", "the table, and aligns")),
  "cold values": story({ ...COLD, config: { prune: true } }, alter("retype", "the table"), PASS, PASS),
  "rename undeclared": story(COLD, TOGGLE_SYNC, alter("rename"), TOGGLE_SYNC),
  "past of inherited rows": story(
    {},
    { kind: "restart sync", by: "a stranger" },
    insert(4),
    DELIVER,
    run("deploy-views metrics"),
    LOOK_BACK,
    PASS,
    remove(0),
    PASS,
    LOOK_BACK,
  ),
};

test.for(Object.keys(KNOWN_FAULTS) as KnownFault[])("%s", async (fault) => {
  expect((await play(STORIES[fault])).excuses).toContain(fault);
});

// That excuse is taken before anything has gone wrong.
test("a rename that is not declared goes wrong", async () => {
  await expect(play(STORIES["rename undeclared"], "rename undeclared")).rejects.toThrow(/^(STRAY|LOST|UNMENDED):/);
});
