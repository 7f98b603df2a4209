import type { World } from "../support/world.ts";
import { type Account, dayOf, demand, type Model, type Reading } from "./model.ts";
import type { Setting, StepOf, Write } from "./story.ts";
import { exists, isOurMirror, readShadow, SHADOW, writableDays } from "./tiers.ts";

export const COLUMNS = "time timestamptz NOT NULL, device text, value float8, level int, tags text, note text";

/** Few values, so that many rows differ only in their time. */
const VALUES = [1, null, 0.1, Number.NaN, 1];

const ALTERATIONS = {
  add: "ADD site text DEFAULT 'here'",
  drop: "DROP note",
  rename: "RENAME value TO reading",
  "rename the time": "RENAME time TO at",
  widen: "ALTER level TYPE bigint",
  respell: "ALTER tags TYPE jsonb USING tags::jsonb",
};

export const dateOf = (day: number) => `2024-03-0${day + 1}`;

/** The application, which writes rows and changes columns, and tells the model of whatever Postgres accepted. */
export function createApplication(world: World, model: Model, setting: Setting) {
  const made = new Set<keyof typeof ALTERATIONS>();
  const time = () => (made.has("rename the time") ? "at" : "time");
  const value = () => (made.has("rename") ? "reading" : "value");
  /** A change has left LakeTS' triggers unable to run, until someone mends them. Under our mirror no write may fail. */
  let mayFail = false;
  let written = 0;

  const newTime = (day: number) => {
    const minute = new Date(60_000 * (60 + ((++written * 97) % 1301)));
    return `${dateOf(day)} ${minute.toISOString().slice(11, 16)}`;
  };
  const float = (number: number | null) => (number === null ? "NULL" : `float8 '${number}'`);
  const isRow = (row: Reading) => `${time()} = '${row.time}Z' AND device = '${row.device}'`;

  /** Whether it committed. It gives way to a command that is in the middle of a transaction. */
  async function attempt(statement: string) {
    try {
      await world.run(`SET LOCAL lock_timeout = '50ms'; ${statement}`);
      return true;
    } catch (error) {
      const isExpected = /lock timeout/.test(error.message) || (mayFail && !(await isOurMirror(world)));
      demand(isExpected, `The application's write failed: ${error.message}`);
      return false;
    }
  }

  async function insert({ day, readings, twins }: Omit<StepOf<"insert">, "kind">) {
    if (!(await writableDays(world)).includes(day)) {
      // LakeTS creates a dropped chunk again for late rows. It cannot where the range is re-heated.
      const ensure = `SELECT lakets._ensure_partitions(1, 0, 0, '${dateOf(day)}', '${dateOf(day)}')`;
      const refused = await world.run(`SET LOCAL lock_timeout = '50ms'; ${ensure}`).catch((error) => error);
      if (refused || !(await writableDays(world)).includes(day)) return;
    }
    const rows = Array.from({ length: readings }, () => newTime(day)).flatMap((time, index) =>
      ["a", "b"].map((device, second) => ({
        reading: { time, device, value: VALUES[(written + index + second) % VALUES.length] },
        copies: twins && !setting.key && !second ? 2 : 1,
      })),
    );
    const others = { level: "7", tags: '{"n":1}', ...(!made.has("drop") && { note: "noted" }) };
    const rest = `7, '{"n": 1}'${others.note ? ", 'noted'" : ""}`;
    const tuples = rows.flatMap(({ reading, copies }) =>
      Array(copies).fill(`('${reading.time}Z', '${reading.device}', ${float(reading.value)}, ${rest})`),
    );
    if (!(await attempt(`INSERT INTO metrics VALUES ${tuples}`))) return;
    for (const { reading, copies } of rows) model.insert(reading, copies, others);
  }

  async function correct(row: Account, what: "value" | "time") {
    const days = await writableDays(world);
    const next =
      what === "value"
        ? { ...row, value: 100 + ++written }
        : { ...row, time: newTime(days.includes(dayOf(row) + 1) ? dayOf(row) + 1 : dayOf(row)) };
    const set = `${time()} = '${next.time}Z', ${value()} = ${float(next.value)}`;
    if (!(await attempt(`UPDATE metrics SET ${set} WHERE ${isRow(row)}`))) return;
    model.insert(next, row.alive, row.others);
    model.remove(row);
  }

  async function remove(row: Account, what: StepOf<"delete">["what"]) {
    if (what === "one copy") {
      const one = `(SELECT ctid FROM metrics WHERE ${isRow(row)} LIMIT 1)`;
      if (await attempt(`DELETE FROM metrics WHERE ${isRow(row)} AND ctid = ${one}`)) model.remove(row, 1);
      return;
    }
    const [from, to] = [dateOf(dayOf(row)), dateOf(dayOf(row) + 1)];
    const where = `${time()} >= '${from}Z' AND ${time()} < '${to}Z' AND device = '${row.device}'`;
    if (!(await attempt(`DELETE FROM metrics WHERE ${where}`))) return;
    for (const each of model.hot()) if (dayOf(each) === dayOf(row) && each.device === row.device) model.remove(each);
  }

  return {
    time,
    /** The renames so far, as a configuration would declare them. */
    renamed: () => ({
      ...(made.has("rename") && { value: "reading" }),
      ...(made.has("rename the time") && { time: "at" }),
    }),
    /** From now on a write that fails is a fault. */
    isMended() {
      mayFail = false;
    },

    async write(step: Write) {
      if (step.kind === "insert") return insert(step);
      const hot = model.hot();
      const row = hot[step.pick % hot.length];
      if (row) await (step.kind === "correct" ? correct(row, step.what) : remove(row, step.what));
    },

    /** Each change is made once. */
    async alter({ change, of }: StepOf<"alter">) {
      // The RollUp's query names the time column.
      if (made.has(change) || (change === "rename the time" && setting.rollup !== "none")) return;
      // LakeTS' own trigger would write values into the wrong columns after a drop from the table alone.
      const isOurs = await isOurMirror(world);
      const alone = of !== "both" && (change !== "drop" || isOurs);
      const tables = alone || !(await exists(world, SHADOW)) ? ["metrics"] : ["metrics", SHADOW];
      const statements = tables.map((table) => `ALTER TABLE ${table} ${ALTERATIONS[change]}`);
      if (of === "the table, and aligns" && isOurs) statements.push("SELECT coldtier.align('metrics')");
      if (!(await attempt(statements.join(";")))) return;
      made.add(change);
      if (change === "respell") model.respell(await readShadow(world));
      mayFail ||= alone || change === "rename the time";
    },

    async truncate(day: number) {
      if (!(await writableDays(world)).includes(day)) return;
      await world.run(`TRUNCATE metrics_${dateOf(day).replaceAll("-", "")}_000000`);
      for (const row of model.all()) if (row.place === "hot" && dayOf(row) === day) row.place = "truncated";
    },
  };
}

export type Application = ReturnType<typeof createApplication>;
