import fc from "fast-check";

/** The table has a chunk for each of these days, from day 0. A day is as long as a chunk, and retention starts before the first. */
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

const alter = step("alter", {
  change: oneOf(
    "add",
    "add a required one",
    "drop",
    "rename",
    "rename the time",
    "widen",
    "retype",
    "rescale",
    "respell",
  ),
  of: oneOf("both", "the table", "the table", "the table, and aligns"),
});

const deliver = step("deliver", { events: oneOf(Infinity, Infinity, Infinity, 1, 2, 5) });
const job = step("job", { run: oneOf("A", "A", "B"), statements: oneOf(4, 4, 4, 1, 2, 3, 1, 2) });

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
/** A command may also be about the day before the first, which only an import has. */
const about = { line, day: fc.integer({ min: -1, max: DAYS - 1 }) };
const command = step("command", about);
const maintain = step("maintain", { delivered: oneOf(true, true, false), asJob: fc.boolean() });
const dayPasses = step("a day passes", {
  drops: oneOf("by policy", "by policy", "by policy", "by drop_chunks", "nothing"),
});
const some = <T>(each: fc.Arbitrary<T>, maxLength: number) => fc.array(each, { minLength: 1, maxLength, size: "max" });
const meanwhile = some(fc.oneof(write, deliver, deliver, job, command, alter), 4);

/** What goes on between a backup and its use, or while the archive is gone. Nobody adopts anything then. */
const between = some(
  fc.oneof(
    write,
    deliver,
    job,
    maintain,
    maintain,
    dayPasses,
    command.filter(({ line }) => !line.includes("--adopt")),
  ),
  6,
);

/** What could do harm, coming from a configuration that names another archive or another database. */
const byAStranger = {
  line: oneOf(
    "maintain metrics",
    "maintain metrics --allow-removals",
    "deploy-views metrics",
    "refresh metrics",
    "erase metrics ROW --yes",
    "verify metrics --repair",
    "sync disable metrics",
    "sync resnapshot metrics",
    "restore metrics DAY",
  ),
  day,
};

const gate = oneOf(undefined, undefined, true, false, false);

const mirror = oneOf(undefined, undefined, undefined, true, false);

const lossOfASide = fc.oneof(
  step("lose the archive", { withItsLog: fc.boolean(), meanwhile: between, isUndropped: fc.boolean() }),
  step("roll back the archive", { meanwhile: between }),
  step("lose the database"),
  step("roll back the database", { meanwhile: between }),
);

const steps = [
  [14, write],
  [4, alter],
  [1, step("truncate", { day })],
  [6, dayPasses],
  [4, step("refresh the RollUp")],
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
  [5, maintain],
  [2, step("the log grows long")],
  [1, step("configure", { gate, mirror, prune: fc.boolean() })],
  [3, step("killed", { ...about, at })],
  [3, step("overlapped", { ...about, at, meanwhile })],
  [4, step("operator", { asks: oneOf("doctor", "verify", "refresh", "maintain") })],
  [2, step("import", { what: oneOf("an earlier day", "an earlier day", "live rows", "live rows, three times"), day })],
  [1, step("a second archive", { ...byAStranger, knowsPostgres: oneOf(true, true, false) })],
  [1, step("a branch", byAStranger)],
  [2, lossOfASide],
] as const;

type Made<A> = A extends fc.Arbitrary<infer T> ? T : never;
export type Step = Made<(typeof steps)[number][1]>;
export type StepOf<Kind> = Extract<Step, { kind: Kind }>;

const config = fc.record(
  {
    key: oneOf(false, true),
    maxRemoved: oneOf(undefined, 2),
    gate,
    mirror,
    /** Whether the configuration repeats LakeTS' policy as `retention`. */
    statesRetention: fc.boolean(),
    prune: oneOf(true, true, true, false),
    /** Whether `expire_after` has the days up to 0 due, from when that is past the retention. */
    expires: fc.boolean(),
  },
  { noNullPrototype: true },
);
export type Config = Partial<Made<typeof config>>;

const setting = fc.record(
  {
    /** What the configuration says of the table. In two stories out of five that is nothing. */
    config: weighted<Config>([2, fc.constant({})], [3, config]),
    time: oneOf("timestamptz", "timestamptz", "timestamptz", "timestamp", "date"),
    /** The chunk interval. For a date it is at least a day. */
    hours: oneOf(24, 24, 6, 168),
    /** The database's zone, in which LakeTS lays out its chunks. */
    zone: oneOf("UTC", "UTC", "UTC", "UTC", "Europe/Berlin", "America/St_Johns"),
    policy: oneOf("tiered", "plain"),
    rollup: oneOf("none", "none", "none", "none", "local", "synced", "synced"),
    bucketDays: oneOf(1, 2),
    /** Whether `maintain` has run since the first day. */
    maintained: fc.boolean(),
    /** The days that have passed, and retention with them, before the first step. */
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

const stories: fc.Arbitrary<Story> = fc.record({
  setting,
  steps: fc.array(weighted<Step>(...(steps as never as [number, fc.Arbitrary<Step>][])), {
    maxLength: 40,
    size: "max",
  }),
});

/** A story that begins with the default configuration keeps it. */
export function storyOf(seed: number): Story {
  const [{ setting, steps }] = fc.sample(stories, { seed, numRuns: 1, unbiased: true });
  const isDefault = Object.keys(setting.config).length === 0;
  return { setting, steps: steps.filter(({ kind }) => !isDefault || kind !== "configure") };
}

/** A fixed story, in the plainest setting but for what it says. */
export function story(setting: Partial<Setting>, ...steps: Step[]): Story {
  const table = {
    time: "timestamptz",
    hours: 24,
    zone: "UTC",
    policy: "tiered",
    rollup: "none",
    bucketDays: 1,
  } as const;
  return { setting: { config: {}, ...table, maintained: false, age: 0, sliced: false, ...setting }, steps };
}
