import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ColdtierError, evict, type Project } from "../../../src/index.ts";
import type { Connection } from "../../../src/lakebase/lakebase.ts";
import type { Lakehouse } from "../../../src/lakehouse/lakehouse.ts";
import { actions, type Cold, openCold } from "../../support/cold.ts";
import { connectTo } from "../../support/database.ts";
import { Killed } from "../../support/faults.ts";
import { createRole, gate, until } from "../../support/sessions.ts";

/** A project that calls `before` ahead of everything that it sends to Postgres, with the number sent so far. */
function watching(cold: Cold, before: (sent: number) => void, signal?: AbortSignal): Project {
  let sent = 0;
  const watched = (connection: Connection) =>
    new Proxy(connection, {
      get:
        (target, method) =>
        async (...parameters) => {
          before(sent++);
          return target[method](...parameters);
        },
    });
  const withConnection = (work) => cold.lakebase.withConnection((connection) => work(watched(connection)));
  return { ...cold.project, signal, lakebase: async () => ({ ...cold.lakebase, withConnection }) };
}

/** A project whose first `times` results pass through `spoil`. */
function spoiling(cold: Cold, spoil: (lines: string[]) => AsyncIterable<string[]>, times = 1) {
  const lakehouse: Lakehouse & { streams: number } = {
    ...cold.lakehouse,
    streams: 0,
    async *stream(statement, options) {
      const isSpoilt = lakehouse.streams++ < times;
      const lines = (await text(cold.lakehouse.stream(statement, options))).split("\n").slice(0, -1);
      for await (const batch of isSpoilt ? spoil(lines) : [lines]) yield Buffer.from(`${batch.join("\n")}\n`);
    },
  };
  return { lakehouse, project: { ...cold.project, lakehouse: async () => lakehouse } };
}

const rowsByDay = async (cold: Cold) =>
  (await cold.query("SELECT count(*)::int FROM metrics GROUP BY date_trunc('day', time)")).map((row) => row.count);

describe.each(["death", "Ctrl-C"])("after %s at any step", (fault) => {
  /** Runs `work` with the fault ever later, and `recover` after each, until `work` ends before the fault. */
  async function atEveryStep(cold: Cold, work: (project: Project) => Promise<unknown>, recover: () => Promise<void>) {
    for (let step = 0, struck = true; struck; step++) {
      struck = false;
      const interruption = new AbortController();
      const strike = (sent: number) => {
        struck ||= sent === step;
        if (struck && fault === "death") throw new Killed();
        if (struck) interruption.abort();
      };
      await work(watching(cold, strike, interruption.signal)).catch((error) =>
        expect(struck, String(error)).toBe(true),
      );
      if (fault === "Ctrl-C") expect(await cold.strays()).toBe(0);
      await recover();
      if (!struck) expect(step).toBeGreaterThan(12);
    }
  }

  test("readers see a chunk whole, old or new, and a rerun ends exact without loading it again", async () => {
    const cold = await openCold();
    const narrow = { to: "2024-03-01T06:00" };
    const wide = { to: "2024-03-03", jobs: 1 };
    await cold.reheat(narrow);
    await atEveryStep(
      cold,
      (project) => cold.reheat(wide, project),
      async () => {
        const seen = (await rowsByDay(cold)).join();
        const expected = {
          "12": ["reload 48", "load 48"],
          "48": ["renew 48", "load 48"],
          "48,48": ["renew 48", "renew 48"],
        };
        expect(actions(await cold.reheat(wide)), seen).toEqual(expected[seen]);
        await cold.expectRows(96, "time < '2024-03-03Z'");
        expect(await cold.strays()).toBe(0);
        await cold.run("DROP TABLE metrics_20240301_000000, metrics_20240302_000000");
        await cold.reheat(narrow);
      },
    );
  });

  test("an eviction is finished by the next one", async () => {
    const cold = await openCold();
    await cold.reheat({ to: "2024-03-02" });
    await atEveryStep(
      cold,
      (project) => evict(project, { all: true }),
      async () => {
        const seen = await rowsByDay(cold);
        expect([[], [48]]).toContainEqual(seen);
        await evict(cold.project, { all: seen.length > 0 });
        expect([await cold.count("metrics"), await cold.count("coldtier.lease"), await cold.strays()]).toEqual([
          0, 0, 0,
        ]);
        await cold.reheat({ to: "2024-03-02" });
      },
    );
  });
});

describe("a result", () => {
  const refusal = (code: string, message: string) => new ColdtierError({ code, message });
  const spoils: Record<string, (lines: string[]) => AsyncIterable<string[]>> = {
    async *"ends early"(lines) {
      yield lines.slice(1);
    },
    async *"repeats a row in place of another"(lines) {
      yield [...lines.slice(1), lines[1]];
    },
    async *"has one bit of a float flipped"(lines) {
      yield lines.map((line) => line.replace(/\t1\.1$/, "\t1.1000000000000003"));
    },
    async *"has an expired link"(lines) {
      yield lines.slice(0, 10);
      throw refusal("LAKEHOUSE_FAILED", "CloudFetch link has expired");
    },
    async *"outlasts its token"(lines) {
      yield lines.slice(0, 10);
      throw refusal("LAKEHOUSE_DENIED", "status code: 401");
    },
  };

  test("that is spoilt on its way is read again, and only that one", async () => {
    const cold = await openCold();
    for (const [name, spoil] of Object.entries(spoils)) {
      const { project, lakehouse } = spoiling(cold, spoil);
      expect(actions(await cold.reheat({ jobs: 1 }, project)), name).toEqual(Array(4).fill("load 48"));
      expect([lakehouse.streams, await cold.strays()], name).toEqual([5, 0]);
      await cold.expectRows(192);
      await evict(cold.project, { all: true, force: true });
    }
  });

  test("that is wrong every time is never attached", async () => {
    const cold = await openCold();
    const { project } = spoiling(cold, spoils["has one bit of a float flipped"], Infinity);
    expect(actions(await cold.reheat({}, project))).toEqual(["CHECKSUM_MISMATCH", "load 48", "load 48", "load 48"]);
    await cold.expectRows(144, "time >= '2024-03-02Z'");
    expect(await cold.strays()).toBe(0);
  });

  test("that stalls is given up and read again", async () => {
    const cold = await openCold();
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const { project, lakehouse } = spoiling(cold, async function* (lines) {
      yield lines.slice(0, 10);
      // The pause before the next attempt needs a real timer.
      setImmediate(() => vi.advanceTimersByTime(600_000).useRealTimers());
      await new Promise(() => {});
    });
    await cold.reheat({ jobs: 1 }, project);
    expect(lakehouse.streams).toBe(5);
    await cold.expectRows(192);
  });

  test("is not read faster than Postgres takes it", async () => {
    const cold = await openCold();
    const { reached, open, waiting } = await gate(cold, "value = 0.1");
    let batches = 0;
    const { project } = spoiling(cold, async function* (lines) {
      for (; batches < 2000; batches++) yield Array(30).fill(lines).flat();
    });
    const run = cold.reheat({ to: "2024-03-02" }, project);
    await reached();
    for (let seen = -1; seen < batches; await cold.run("SELECT pg_sleep(0.3)")) seen = batches;
    expect(batches).toBeLessThan(500);
    await cold.query(`SELECT pg_terminate_backend(pid) FROM ${waiting}`);
    await open();
    await run;
    await cold.expectRows(48, "time < '2024-03-02Z'");
  });
});

test("dropped connections are made again", async () => {
  const cold = await openCold();
  const { reached, open } = await gate(cold, "value = 50.1");
  const run = cold.reheat({ jobs: 1 });
  await reached();
  await cold.run(`
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'coldtier' AND usename = current_user AND pid <> pg_backend_pid()`);
  await open();
  expect(actions(await run)).toEqual(Array(4).fill("load 48"));
  await cold.expectRows(192);
  expect(await cold.strays()).toBe(0);
});

test("of two runs at once, the second waits and loads nothing, while the first loads several chunks at a time", async () => {
  const cold = await openCold();
  const { open, waiting } = await gate(cold, "device = 'd2'");
  const runs = Promise.all([cold.reheat({ jobs: 3 }), cold.reheat({ jobs: 3 })]);
  await until(() => cold.project.notices.some((notice) => "message" in notice && /^waiting/.test(notice.message)));
  await until(async () => (await cold.count(waiting)) === 3);
  await open();
  expect((await runs).map(actions).sort()).toEqual([Array(4).fill("load 48"), Array(4).fill("renew 48")]);
  await cold.expectRows(192);
});

test("a role that does not own the table is told before any row moves, with the statement that mends it", async () => {
  const cold = await openCold();
  const role = await createRole(cold);
  const { project: counting, lakehouse } = spoiling(cold, async function* () {}, 0);
  const project = { ...counting, lakebase: () => connectTo(role.url) };
  await cold.run(`
    GRANT ALL ON metrics TO ${role.name};
    GRANT USAGE ON SCHEMA lakets TO ${role.name}; GRANT SELECT ON ALL TABLES IN SCHEMA lakets TO ${role.name}`);
  const grant = `GRANT owner TO ${role.name};`;
  await expect(cold.reheat({}, project)).rejects.toMatchObject({ hint: expect.stringContaining(grant) });

  await cold.reheat({ to: "2024-03-02" });
  await expect(cold.reheat({}, project)).rejects.toMatchObject({
    code: "NOT_OWNER",
    hint: expect.stringContaining(grant),
  });
  expect((await evict(project, { all: true })).tables[0]?.problem?.code).toBe("NOT_OWNER");
  await (await project.lakebase()).withConnection((connection) => connection.script("DELETE FROM coldtier.lease"));
  expect([lakehouse.streams, await cold.count("coldtier.lease")]).toEqual([0, 1]);

  await role.asAdmin(grant);
  await cold.reheat({}, project);
  await cold.expectRows(192);
  expect((await evict(cold.project, { all: true })).tables.flatMap(actions)).toEqual(Array(4).fill("evict 48"));
});
