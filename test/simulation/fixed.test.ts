// Stories that have shown a fault. A seed plays another story whenever the steps change, so these are written out.
import { expect, test } from "vitest";
import { play } from "./play.ts";
import { A_DAY_PASSES, alter, correct, DELIVER, insert, LOOK_BACK, PASS, remove, run, TOGGLE_SYNC } from "./steps.ts";
import { type Story, story, storyOf } from "./story.ts";

const UNGATED = { gate: false, mirror: false, statesRetention: true };

/** The first day has been dropped and sealed. */
const COLD = { maintained: true, age: 1 };

/** Each must end exact. */
const STORIES: Record<string, Story> = {
  "a first deployment installs the mirror, so a new unit in the table alone does not reach the view": story(
    {},
    alter("rescale", "the table"),
    insert(4),
    DELIVER,
  ),
  "an archive that was begun while sync was off knows a rename": story(
    COLD,
    TOGGLE_SYNC,
    { kind: "lose the archive", withItsLog: true, meanwhile: [], isUndropped: false },
    alter("rename", "the table"),
  ),
  "an archive that was begun while sync was off does not double a few respelled rows": story(
    {},
    { kind: "feed", does: "snapshot" },
    { kind: "deliver", events: 5 },
    TOGGLE_SYNC,
    alter("respell", "the table"),
    { kind: "lose the archive", withItsLog: true, meanwhile: [], isUndropped: false },
  ),
  "an archive that was begun from a history older than a rename knows it": story(
    COLD,
    { kind: "restart sync", by: "a stranger" },
    alter("rename", "the table"),
    { kind: "lose the archive", withItsLog: true, meanwhile: [], isUndropped: false },
  ),
  "imports of one chunk after another are sealed on the database's grid": story(
    { hours: 6, zone: "America/St_Johns" },
    ...[{ kind: "import", what: "an earlier day", day: 0 } as const, PASS],
    ...[{ kind: "import", what: "an earlier day", day: 0 } as const, PASS],
  ),
  "a new database without coldtier's schema tells an added column's default after a rewrite": story(
    { config: { gate: false } },
    ...[alter("add a required one"), { kind: "lose the database" } as const, insert(4), DELIVER],
    ...[TOGGLE_SYNC, alter("retype", "the table"), run("deploy-views metrics --adopt")],
  ),
  "a truncated chunk casts no doubt on a renamed column": story(
    {},
    ...[{ kind: "truncate", day: 3 } as const, alter("rename", "the table"), correct(2), PASS, DELIVER, PASS],
  ),
  "an adoption knows a rename beside a drop": story(
    { ...COLD, config: { prune: true } },
    PASS,
    ...[alter("drop"), alter("rename"), DELIVER, run("deploy-views metrics --adopt")],
  ),
  "the view applies waiting events after a killed --full": story(
    {},
    { kind: "killed", line: "refresh metrics --full", day: 0, at: 28 },
    ...[insert(4), remove(0), DELIVER],
  ),
  "a real delete that was kept while sync was off leaves with the next history": story(
    { config: { maxRemoved: 0 } },
    remove(0),
    DELIVER,
    TOGGLE_SYNC,
    run("refresh metrics --keep-removed"),
  ),
  "a keep lets a real delete go, though a column has been renamed in the table": story(
    { config: { maxRemoved: 2, gate: false }, age: 1 },
    remove(2),
    { kind: "prune", what: "dropped chunks" },
    alter("rename the time", "the table"),
    alter("rename", "the table"),
    DELIVER,
    run("deploy-views metrics --keep-removed"),
    A_DAY_PASSES,
  ),
  "the advice to let a real delete go keeps a prune that arrives meanwhile": story(
    { config: { gate: false }, time: "date", maintained: true, age: 2 },
    correct(89, "time"),
    { kind: "deliver", events: 1 },
    A_DAY_PASSES,
    { kind: "prune", what: "dropped chunks" },
    { kind: "operator", asks: "refresh" },
  ),
  "a row keeps its dropped column through a conversion, though a write at its time is queued": story(
    { maintained: true },
    alter("drop", "the table"),
    alter("rescale", "the table"),
    correct(0),
  ),
  "an erasure that a restored database has missed is called for again": story(
    {},
    { kind: "roll back the database", meanwhile: [run("erase metrics ROW --yes", 4)] },
  ),
  "pruned rows have an added column's default in the view, a re-heat, a copy and a restore": story(
    { maintained: true, age: 2, config: { prune: true } },
    alter("add", "the table"),
    alter("add a required one", "the table"),
    PASS,
    PASS,
    run("reheat metrics DAY", 0),
    run("reheat metrics DAY --into COPY", 1),
    run("restore metrics DAY", 1),
  ),
  "an erasure that a restored archive has missed is called for again": story(
    { maintained: true, age: 1, config: { prune: true } },
    { kind: "roll back the archive", meanwhile: [run("erase metrics ROW --yes", 0)] },
  ),
  "a conversion that an archive was built before is not taken for new rows": story(
    { maintained: true },
    ...Array.from({ length: 8 }, () => remove(0)),
    DELIVER,
    alter("rescale", "the table, and aligns"),
    { kind: "lose the archive", withItsLog: false, isUndropped: false, meanwhile: [] },
  ),
  "a pass removes no inherited row whose new form has yet to arrive": story(
    { maintained: true },
    { kind: "mirror", is: "disabled" },
    alter("drop", "the table"),
    { kind: "deliver", events: 2 },
    alter("rescale", "the table"),
    { kind: "overlapped", line: "maintain metrics", day: 0, at: 81, meanwhile: [DELIVER] },
  ),
  "while the guard objects, the view is the archive as it stands": story(
    { config: { maxRemoved: 2 } },
    remove(0),
    correct(8),
    DELIVER,
    run("refresh metrics"),
  ),
  "the view and a refresh have one guard": story(
    { config: { gate: false, mirror: false, statesRetention: true } },
    A_DAY_PASSES,
    { kind: "a day passes", drops: "nothing" },
    PASS,
    correct(63, "time"),
    insert(0),
    DELIVER,
    correct(16, "time"),
    LOOK_BACK,
  ),
  "a kept row that is mirrored again stands once": story(
    { maintained: true, age: 1, config: { maxRemoved: 2 } },
    { kind: "insert", day: 0, readings: 2, twins: true },
    { kind: "prune", what: "dropped chunks" },
    { kind: "insert", day: 0, readings: 3, twins: false },
    {
      kind: "overlapped",
      line: "maintain metrics",
      day: 0,
      at: 22,
      meanwhile: [{ kind: "deliver", events: Infinity }],
    },
  ),
  "a delete leaves a row's imported twins": story(
    {},
    { kind: "import", what: "live rows, three times", day: 4 },
    PASS,
    remove(20),
    PASS,
  ),
  "an expiry prunes the shadow": story(
    { config: { gate: false, mirror: false, statesRetention: true, expires: true }, policy: "plain" },
    A_DAY_PASSES,
    alter("respell"),
    run("erase metrics ROW --yes"),
    A_DAY_PASSES,
  ),
  "an erasure by a column's new name finds the rows that only the archive has": story(
    { config: UNGATED, age: 2 },
    { kind: "prune", what: "dropped chunks" },
    alter("rename the time"),
    run("erase metrics ROW --yes"),
  ),
  "advised SQL still runs after other advice has had the same effect": story(
    { config: { ...UNGATED, prune: true, expires: true }, maintained: true, age: 2 },
    alter("rename", "the table"),
    { kind: "operator", asks: "maintain" },
  ),
  "a keep while sync is off doubles no hot row": story(
    { config: { ...UNGATED, prune: true }, policy: "plain", rollup: "local", age: 2, sliced: true },
    { kind: "insert", day: 2, readings: 3, twins: false },
    { kind: "a day passes", drops: "nothing" },
    { kind: "feed", does: "move to _1" },
    DELIVER,
    { kind: "prune", what: "everything old" },
    { kind: "insert", day: 1, readings: 2, twins: false },
    { kind: "maintain", delivered: false, asJob: true },
    { kind: "killed", line: "erase metrics ROW --yes", day: 0, at: 98 },
    PASS,
    TOGGLE_SYNC,
    alter("rename the time"),
    { kind: "operator", asks: "maintain" },
  ),
  "a branch's history is not read on the way to a new snapshot": story(
    {},
    { kind: "a branch", line: "refresh metrics", day: 0 },
    alter("widen"),
  ),
  "a prune's deletes from before a point-in-time restore remove no row": story(
    { config: { prune: true }, maintained: true },
    { kind: "roll back the database", meanwhile: [A_DAY_PASSES, PASS, DELIVER] },
    run("deploy-views metrics --adopt"),
  ),
  "doctor names a shadow that has yet to follow a renamed time column": story(
    { config: { gate: false } },
    ...[remove(0), remove(0), PASS, A_DAY_PASSES],
    alter("rename the time", "the table"),
    { kind: "operator", asks: "doctor" },
  ),
  "a repair takes no row that a new database lacks, however many it has gained": story(
    { time: "date" },
    { kind: "lose the database" },
    { kind: "insert", day: 1, readings: 3, twins: true },
    PASS,
    run("deploy-views metrics --adopt"),
    run("verify metrics --repair"),
  ),
  "a repair takes no row of a truncated chunk while a new one of the same date awaits a refresh": story(
    { config: { key: true }, time: "date", hours: 168 },
    { kind: "truncate", day: 3 },
    { kind: "restart sync", by: "a stranger" },
    { kind: "insert", day: 4, readings: 3, twins: false },
    ...[DELIVER, run("deploy-views metrics"), insert(3), DELIVER],
    run("verify metrics --repair"),
  ),
  "a repair takes no inherited row of a truncated chunk, though all that it lacks are of one time": story(
    {},
    run("erase metrics ROW --yes", 3),
    { kind: "truncate", day: 3 },
    { kind: "insert", day: 3, readings: 3, twins: false },
    TOGGLE_SYNC,
  ),
  "a repair takes no inherited row of a truncated chunk that a retype has rewritten since": story(
    { time: "date" },
    TOGGLE_SYNC,
    { kind: "truncate", day: 1 },
    alter("widen"),
    { kind: "insert", day: 1, readings: 3, twins: false },
  ),
  "a repair takes no row of a truncated chunk that has gained more since": story(
    { time: "date" },
    { kind: "truncate", day: 1 },
    { kind: "insert", day: 1, readings: 2, twins: true },
  ),
  "a deployment that a pass overtakes does not begin the same history again": story(
    { time: "timestamp", rollup: "synced", bucketDays: 2, config: { prune: true } },
    ...[run("sync disable metrics"), run("sync enable --all"), DELIVER, correct(32)],
    { kind: "deliver", events: 5 },
    {
      kind: "overlapped",
      line: "deploy-views metrics --wait 0s",
      day: 0,
      at: 83,
      meanwhile: [run("maintain metrics"), DELIVER],
    },
  ),
  "an import that an insert took over leaves with its row's hidden delete": story(
    {},
    { kind: "import", what: "live rows", day: 3 },
    ...[PASS, TOGGLE_SYNC, remove(20), TOGGLE_SYNC],
  ),
  ...Object.fromEntries(
    (["timestamptz", "timestamp", "date"] as const).map((time) => [
      `a restore and an erasure keep to the chunks and buckets of a ${time} in the database's zone`,
      story(
        {
          maintained: true,
          age: 2,
          time,
          zone: time === "date" ? "Europe/Berlin" : "America/St_Johns",
          rollup: "synced",
        },
        run("restore metrics DAY"),
        run("erase metrics ROW --yes", 2),
        ...[{ kind: "refresh the RollUp" } as const, PASS, A_DAY_PASSES],
      ),
    ]),
  ),
  "the advice that follows --adopt gets through": story(
    { config: { prune: true } },
    { kind: "roll back the archive", meanwhile: [PASS, A_DAY_PASSES, PASS, PASS] },
    alter("widen"),
  ),
  "twins that a snapshot's two parts have taken over are not doubled in the past": story(
    {},
    alter("rename"),
    { kind: "deliver", events: 5 },
    run("deploy-views metrics"),
    LOOK_BACK,
    LOOK_BACK,
  ),
  "cold rows get an added column's default, whatever the hot ones have been set to": story(
    { maintained: true, age: 1 },
    alter("add", "the table"),
    ...[0, 0, 0, 0].map((pick) => correct(pick)),
    alter("widen", "the table, and aligns"),
  ),
  "a RollUp's archive keeps a bucket that LakeTS recomputes from a part": story(
    { maintained: true, age: 1, rollup: "synced", bucketDays: 2 },
    correct(0),
    { kind: "refresh the RollUp" },
  ),
  "under LakeTS' trigger, a shadow whose columns are in another order is made anew": story(
    { config: { mirror: false } },
    { kind: "mirror", is: "disabled" },
    alter("add", "the table"),
    alter("add a required one"),
    insert(4),
  ),
  "a cleared chunk stays once a write to another has dirtied its bucket": story(
    { maintained: true, rollup: "local", bucketDays: 2 },
    insert(1),
    A_DAY_PASSES,
  ),
  "a backfill doubles no row that was respelled while sync was off": story(
    {},
    TOGGLE_SYNC,
    alter("respell"),
    TOGGLE_SYNC,
    insert(4),
    PASS,
    PASS,
  ),
  "a late row leaves though its delete was lost with a history": story(COLD, insert(0), PASS, remove(16), {
    kind: "feed",
    does: "move to _1",
  }),
  "under a key, a cold row keeps its value through a conversion": story(
    { config: { key: true, gate: false }, age: 1 },
    alter("rescale", "the table, and aligns"),
  ),
  "pruned rows have a retyped column's cast": story(
    { ...COLD, config: { prune: true } },
    alter("retype", "the table"),
    PASS,
    PASS,
    run("reheat metrics DAY"),
  ),
  "a restore gives the shadow's blank rows their converted values": story(
    COLD,
    ...[alter("drop"), PASS, alter("rescale", "the table"), PASS, PASS],
    { kind: "operator", asks: "doctor" },
    ...[LOOK_BACK, LOOK_BACK, run("restore metrics DAY")],
  ),
  "a rename while sync was off needs no word": story(COLD, TOGGLE_SYNC, alter("rename"), TOGGLE_SYNC),
  "the past has the inherited rows that have left since, or is refused": story(
    {},
    { kind: "restart sync", by: "a stranger" },
    ...[insert(4), DELIVER, run("deploy-views metrics"), LOOK_BACK, PASS, remove(0), PASS, LOOK_BACK],
  ),
  "a stranger's prune that waits while a new database is adopted removes no row": story(
    COLD,
    ...[{ kind: "prune", what: "dropped chunks" } as const, DELIVER, { kind: "lose the database" } as const],
    run("deploy-views metrics --adopt"),
  ),
};

test.for(Object.keys(STORIES))("%s", async (name) => {
  expect((await play(STORIES[name])).causes).toBe("");
});

test("at least a third of the stories keep the default configuration", () => {
  const stories = Array.from({ length: 300 }, (_, seed) => storyOf(seed));
  const keepIt = stories.filter(
    ({ setting, steps }) => Object.keys(setting.config).length === 0 && steps.every(({ kind }) => kind !== "configure"),
  );
  expect(keepIt.length).toBeGreaterThanOrEqual(100);
});
