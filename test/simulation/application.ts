import type { Account, Reading, Values } from "./model.ts";
import type { Stage } from "./stage.ts";
import type { StepOf, Write } from "./story.ts";
import { exists, readMirror, SHADOW } from "./tiers.ts";

export const columnsWith = (time: string) =>
  `time ${time} NOT NULL, device text, value float8, level int, tags text, note text`;

/** Few values, so that many rows differ only in their time. */
const VALUES = [1, null, 0.1, Number.NaN, 1];

/** Each change, and where it gives the rows a value, the column and that value. */
const CHANGES: Record<StepOf<"alter">["change"], [clause: string, column?: string, value?: string]> = {
  add: ["ADD site text DEFAULT 'here'", "site", "here"],
  "add a required one": ["ADD zone text NOT NULL DEFAULT 'z'", "zone", "z"],
  drop: ["DROP note"],
  rename: ["RENAME value TO reading"],
  "rename the time": ["RENAME time TO at"],
  widen: ["ALTER level TYPE bigint"],
  retype: ["ALTER level TYPE numeric(10,2)", "level", "7"],
  rescale: ["ALTER level TYPE bigint USING level * 100", "level", "700"],
  respell: ["ALTER tags TYPE jsonb USING tags::jsonb", "tags", '{"n":1}'],
};

/** A story makes at most one of these. */
const OF_LEVEL = ["widen", "retype", "rescale"];

export const float = (number: number | null) => (number === null ? "NULL" : `'${number}'::float8`);

/** The application, which writes rows and changes columns, and tells the model of whatever Postgres accepted. */
export function createApplication({ world, model, judge, calendar, setting, writableDays }: Stage) {
  const made = new Set<keyof typeof CHANGES>();
  const time = () => (made.has("rename the time") ? "at" : "time");
  const value = () => (made.has("rename") ? "reading" : "value");
  /** What a new row has in its other columns. */
  const others: Values = { level: "7", tags: '{"n":1}', note: "noted" };
  /** A change has left LakeTS' triggers unable to run, until someone mends them. */
  let hasBrokenTriggers = false;
  let written = 0;

  const isRow = (row: Reading) => `${time()} = '${row.time}Z' AND device = '${row.device}'`;

  /** Whether it committed. It gives way to a command that a story holds up in the middle of a transaction. */
  async function attempt(statement: string) {
    try {
      await world.run(`SET LOCAL lock_timeout = '50ms'; ${statement}`);
      return true;
    } catch ({ message }) {
      const isLakeTs = hasBrokenTriggers && (await readMirror(world)) !== "coldtier";
      const what = `REFUSED: the application's write failed: ${message}`;
      judge.demand(/lock timeout/.test(message), what, [isLakeTs && "alters under LakeTS' trigger"]);
      return false;
    }
  }

  /** Two devices' readings, at each of so many times. */
  function newReadings(day: number, times: number): Reading[] {
    return Array.from({ length: times }, () => calendar.next(day)).flatMap(({ time, suffix }) =>
      ["a", "b"].map((kind) => ({ time, device: kind + suffix, value: VALUES[++written % VALUES.length] })),
    );
  }

  /** Returns their accounts. A reading may be there twice. */
  async function insert(day: number, readings: Reading[]) {
    if (!(await writableDays()).includes(day)) {
      // LakeTS creates a dropped chunk again for late rows. It cannot where the range is re-heated.
      const ensure = `SELECT lakets._ensure_partitions(1, 0, 0, '${calendar.moment(day)}', '${calendar.moment(day)}')`;
      const refused = await world.run(`SET LOCAL lock_timeout = '50ms'; ${ensure}`).catch((error) => error);
      if (refused || !(await writableDays()).includes(day)) return [];
    }
    const rest = `${others.level}, '{"n": 1}'${others.note ? ", 'noted'" : ""}`;
    const tuples = readings.map(({ time, device, value }) => `('${time}Z', '${device}', ${float(value)}, ${rest})`);
    if (!(await attempt(`INSERT INTO metrics VALUES ${tuples}`))) return [];
    return [...new Set(readings)].map((one) => model.insert(one, readings.filter((it) => it === one).length, others));
  }

  async function correct(row: Account, what: "value" | "time") {
    const day = what === "time" && (await writableDays()).includes(row.day + 1) ? row.day + 1 : row.day;
    const { time: later, suffix } = calendar.next(day);
    const next =
      what === "value" ? { ...row, value: 100 + ++written } : { ...row, time: later, device: row.device[0] + suffix };
    const site = made.has("add") ? { site: "moved" } : {};
    const set = `${time()} = '${next.time}Z', device = '${next.device}', ${value()} = ${float(next.value)}`;
    if (!(await attempt(`UPDATE metrics SET ${set}${site.site ? ", site = 'moved'" : ""} WHERE ${isRow(row)}`))) return;
    const { note, ...kept } = row.others;
    const account = model.insert(next, row.alive, { ...kept, ...site, ...(others.note && { note }) });
    account.older = { ...row.older };
    model.remove(row, row.alive, Boolean(await readMirror(world)));
  }

  async function remove(row: Account, what: StepOf<"delete">["what"]) {
    const isMirrored = Boolean(await readMirror(world));
    if (what === "one copy") {
      const one = `(SELECT ctid FROM metrics WHERE ${isRow(row)} LIMIT 1)`;
      if (await attempt(`DELETE FROM metrics WHERE ${isRow(row)} AND ctid = ${one}`)) model.remove(row, 1, isMirrored);
      return;
    }
    const [from, to, kind] = [calendar.start(row.day), calendar.start(row.day + 1), row.device[0]];
    const where = `${time()} >= '${from}Z' AND ${time()} < '${to}Z' AND device LIKE '${kind}%'`;
    if (!(await attempt(`DELETE FROM metrics WHERE ${where}`))) return;
    for (const each of model.hot())
      if (each.day === row.day && each.device[0] === kind) model.remove(each, each.alive, isMirrored);
  }

  return {
    time,
    others,
    made,
    newReadings,
    insert,
    /** From now on a write that fails is a fault. */
    isMended() {
      hasBrokenTriggers = false;
    },

    async write(step: Write) {
      if (step.kind === "insert") {
        const readings = newReadings(step.day, step.readings);
        const twins = step.twins && !model.hasKey ? readings.filter(({ device }) => device[0] === "a") : [];
        return void (await insert(step.day, [...readings, ...twins]));
      }
      const hot = model.hot();
      const row = hot[step.pick % hot.length];
      if (row) await (step.kind === "correct" ? correct(row, step.what) : remove(row, step.what));
    },

    /** Each change is made once. */
    async alter({ change, of }: StepOf<"alter">) {
      if (made.has(change) || (OF_LEVEL.includes(change) && [...made].some((each) => OF_LEVEL.includes(each)))) return;
      // The RollUp's query names the time column.
      if (change === "rename the time" && setting.rollup !== "none") return;
      // LakeTS' own trigger would write values into the wrong columns after a drop from the table alone.
      const isOurs = (await readMirror(world)) === "coldtier";
      const alone = of !== "both" && (change !== "drop" || isOurs);
      const tables = alone || !(await exists(world, SHADOW)) ? ["metrics"] : ["metrics", SHADOW];
      const [clause, column, value] = CHANGES[change];
      const statements = tables.map((table) => `ALTER TABLE ${table} ${clause}`);
      if (of === "the table, and aligns" && isOurs) statements.push("SELECT coldtier.align('metrics')");
      if (!(await attempt(statements.join(";")))) return;
      made.add(change);
      if (column && value) {
        others[column] = value;
        model.change(column, value);
      }
      if (change === "drop") others.note = null;
      hasBrokenTriggers ||= alone || change === "rename the time";
    },

    /** Gives a new, empty table the changes so far. */
    async migrateAgain() {
      for (const change of made) await world.run(`ALTER TABLE metrics ${CHANGES[change][0]}`);
      if (made.has("rename the time")) await world.run("UPDATE lakets._chronotable_registry SET time_column = 'at'");
    },

    async truncate(day: number) {
      if (!(await writableDays()).includes(day)) return;
      const [{ name }] = await world.query(
        "SELECT chunk_name AS name FROM lakets._chunk_metadata WHERE range_start = $1",
        [calendar.moment(day)],
      );
      await world.run(`TRUNCATE ${name}`);
      model.truncate(day);
    },
  };
}

export type Application = ReturnType<typeof createApplication>;
