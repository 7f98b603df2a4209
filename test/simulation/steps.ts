// Short forms of the steps that fixed stories take most.
import type { Step, StepOf } from "./story.ts";

export const DELIVER: Step = { kind: "deliver", events: Infinity };
export const PASS: Step = { kind: "maintain", delivered: true, asJob: true };
export const A_DAY_PASSES: Step = { kind: "a day passes", drops: "by policy" };
export const LOOK_BACK: Step = { kind: "look back" };
/** The first switches sync off, and the second on again. */
export const TOGGLE_SYNC: Step = { kind: "restart sync", by: "a stranger, slowly" };

export const insert = (day: number): Step => ({ kind: "insert", day, readings: 1, twins: false });

/** `pick` counts the hot rows in the order in which they were written. A day begins with four. */
export const correct = (pick: number, what: "value" | "time" = "value"): Step => ({ kind: "correct", pick, what });
export const remove = (pick: number): Step => ({ kind: "delete", pick, what: "a device's day" });

export const run = (line: string, day = 0): Step => ({ kind: "command", line, day });

export const alter = (change: StepOf<"alter">["change"], of: StepOf<"alter">["of"] = "both"): Step => ({
  kind: "alter",
  change,
  of,
});
