import fc from "fast-check";

/** The table has a chunk for each of these days of March 2024. Retention starts before the first. */
export const DAYS = 5;

const weighted = <T>(...choices: [number, fc.Arbitrary<T>][]) =>
  fc.oneof(...choices.map(([weight, arbitrary]) => ({ weight, arbitrary })));
const oneOf = <const T>(...values: T[]) => fc.constantFrom(...values);
const step = <const Kind extends string, Fields extends object>(
  kind: Kind,
  fields = {} as { [Name in keyof Fields]: fc.Arbitrary<Fields[Name]> },
) =>
  fc.record({ kind: fc.constant(kind), ...fields }, { noNullPrototype: true }) as fc.Arbitrary<{ kind: Kind } & Fields>;

const day = fc.nat(DAYS - 1);
/** Chooses among whatever there is at that point. */
const pick = fc.nat(99);

const write = weighted<Write>(
  [4, step("insert", { day, readings: fc.integer({ min: 1, max: 3 }), twins: fc.boolean() })],
  [2, step("correct", { pick, what: oneOf("value", "time") })],
  [2, step("delete", { pick, what: oneOf("one copy", "a device's day") })],
);
export type Write =
  | { kind: "insert"; day: number; readings: number; twins: boolean }
  | { kind: "correct"; pick: number; what: "value" | "time" }
  | { kind: "delete"; pick: number; what: "one copy" | "a device's day" };

export const CHANGES = ["add", "drop", "rename", "rename the time", "widen", "respell"] as const;
const alter = step("alter", {
  change: oneOf(...CHANGES),
  of: oneOf("both", "the table", "the table", "the table, and aligns"),
});

const deliver = step("deliver", { events: oneOf(Infinity, Infinity, Infinity, 1, 2, 5) });
const job = step("job", { run: oneOf("A", "A", "B"), statements: oneOf(6, 6, 6, 1, 2, 3, 4, 5) });

/** Each new command joins this list. DAY stands for a day's range, and ROW for a match on one time of that day. */
const line = weighted<string>(
  [5, fc.constant("refresh metrics")],
  [3, fc.constant("deploy-views metrics")],
  [1, fc.constant("deploy-views metrics --wait 0s")],
  [1, fc.constant("deploy-views metrics --adopt")],
  [8, fc.constant("maintain metrics")],
  [1, fc.constant("sync resnapshot metrics")],
  [2, fc.constant("verify metrics --repair")],
  [1, fc.constant("refresh metrics --full")],
  [1, fc.constant("sync enable metrics")],
  [1, fc.constant("sync enable --all")],
  [1, fc.constant("status")],
  [1, fc.constant("sync backfill metrics")],
  [1, fc.constant("sync disable metrics")],
  [1, fc.constant("reheat metrics DAY")],
  [1, fc.constant("evict metrics --all")],
  [4, fc.constant("restore metrics DAY")],
  [3, fc.constant("erase metrics ROW --yes")],
  [1, fc.constant("maintain metrics --allow-removals")],
  [1, fc.constant("reheat metrics DAY --into COPY")],
);
/** `at` is a percentage of the way through the command's statements. */
const at = fc.nat(99);
const command = step("command", { line, day });
const meanwhile = fc.array(fc.oneof(write, deliver, deliver, job, command, alter), { minLength: 1, maxLength: 4 });

const gate = oneOf(undefined, undefined, true, false, false);

const mirror = oneOf(undefined, undefined, undefined, true, false);

const steps = [
  [14, write],
  [4, alter],
  [1, step("truncate", { day })],
  [5, step("a day passes", { drops: oneOf("by policy", "by policy", "by policy", "without the gate", "nothing") })],
  [1, step("refresh the RollUp")],
  [3, step("prune", { what: oneOf("dropped chunks", "dropped chunks", "by reload", "everything old") })],
  [1, step("mirror", { is: oneOf("disabled", "disabled", "enabled") })],
  [2, step("restart sync", { by: oneOf("a stranger", "a stranger, slowly", "the manual") })],
  [10, deliver],
  [2, step("feed", { does: oneOf("stall", "resume", "snapshot", "snapshot", "move to _1", "move to _1", "vacuum") })],
  [8, job],
  [1, step("kill the job", { run: oneOf("A", "B") })],
  [2, step("deploy the job")],
  [5, command],
  [2, step("look back")],
  [4, step("maintain", { delivered: oneOf(true, true, false), asJob: fc.boolean() })],
  [2, step("the log grows long")],
  [1, step("configure", { gate, mirror, prune: fc.boolean() })],
  [3, step("killed", { line, day, at })],
  [3, step("overlapped", { line, day, at, meanwhile })],
  [4, step("operator", { asks: oneOf("doctor", "verify", "refresh", "maintain") })],
] as const;

type Made<A> = A extends fc.Arbitrary<infer T> ? T : never;
export type Step = Made<(typeof steps)[number][1]>;
export type StepOf<Kind> = Extract<Step, { kind: Kind }>;

const setting = fc.record(
  {
    key: oneOf(false, false, true),
    maxRemoved: oneOf(10_000, 10_000, 2),
    policy: oneOf("tiered", "plain"),
    rollup: oneOf("none", "none", "none", "none", "local", "synced"),
    gate,
    mirror,
    /** Whether the configuration repeats LakeTS' policy as `retention`. */
    statesRetention: fc.boolean(),
    prune: oneOf(true, true, false),
    /** Whether `expire_after` has the first day due, from when that is past the retention. */
    expires: oneOf(false, false, true),
    /** Whether `maintain` has run since the first day. */
    maintained: fc.boolean(),
    /** The days that have passed, with their chunks archived and dropped, before the first step. */
    age: oneOf(0, 1, 2),
    /** Whether a history of more than three events is loaded in slices. */
    sliced: oneOf(false, false, true),
  },
  { noNullPrototype: true },
);
export type Setting = Made<typeof setting>;

export interface Story {
  setting: Setting;
  steps: Step[];
}

export const stories: fc.Arbitrary<Story> = fc.record(
  {
    setting,
    steps: fc.array(weighted<Step>(...(steps as never as [number, fc.Arbitrary<Step>][])), {
      maxLength: 40,
      size: "max",
    }),
  },
  { noNullPrototype: true },
);
