import { expect, onTestFinished, test } from "vitest";
import { SLICES } from "../../../src/archive/slices.ts";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading } from "../../support/archive.ts";
import { intercepted, Killed } from "../../support/faults.ts";
import { METRICS } from "../../support/history.ts";
import { jobOf } from "../../support/job.ts";
import { projectOn } from "../../support/lake.ts";

const TIMELESS = [null, "d1", "1.5"];
const DAYS = [1, 2, 3, 4].flatMap((day) => [reading(day), reading(day), reading(day, "d2")]);

/** An archive whose deployments go in slices of three events. */
async function openSliced(options: Parameters<typeof openArchive>[0]) {
  const archive = await openArchive(options);
  const { fewestEvents } = SLICES;
  onTestFinished(() => void Object.assign(SLICES, { fewestEvents }));
  SLICES.fewestEvents = 3;

  /** Deploys, and returns how many MERGEs went through. The process dies right after the `last` of them. */
  async function deploy(last = Infinity) {
    let merges = 0;
    const lake = intercepted(archive.lake, async ({ text, run }) => {
      if (merges >= last) throw new Killed();
      if (/^MERGE INTO \S+_archive/.test(text)) merges++;
      return run();
    });
    await deployViews(projectOn(lake, { tables: { metrics: archive.settings } })).catch((error) =>
      expect(error).toBeInstanceOf(Killed),
    );
    return merges;
  }
  async function expectOwnIds() {
    const ids = sql`SELECT _coldtier_run, _coldtier_row FROM ${qualified(archive.output("archive"))}`;
    expect(await archive.lakehouse.query(sql`${ids} GROUP BY ALL HAVING count(*) > 1`)).toEqual([]);
  }
  return { ...archive, deploy, expectOwnIds };
}

test("a first load goes in slices of position, and a kill costs one of them", async () => {
  const archive = await openSliced({ events: inserts(...DAYS.toReversed(), TIMELESS), deploy: false });
  expect(await archive.deploy(3)).toBe(3);
  await archive.expectRows(DAYS.slice(3));
  await archive.expectAll([TIMELESS, ...DAYS]);

  expect(await archive.deploy()).toBe(1);
  await archive.expectRows([TIMELESS, ...DAYS]);
  await archive.expectOwnIds();
  // The third slice left no entry, so the last one answers for it too.
  expect((await archive.log()).map(({ events_read, rows_added }) => `${events_read} ${rows_added}`)).toEqual([
    "3 3",
    "3 3",
    "7 7",
  ]);
});

test("a job finishes a first load that was cut short, and no two rows share an id", async () => {
  const columns = { device: "STRING", cpu: "DOUBLE", n: "BIGINT" } as const;
  const rows = Array.from({ length: 150 }, (_, index) => [`d${(index * 7) % 150}`, "1.5", String(index * 100)]);
  const archive = await openSliced({ columns, events: inserts(...rows), settings: { key: ["n"] }, deploy: false });
  await archive.deploy(3);
  await (await jobOf(archive))();
  await archive.expectRows(rows);
  await archive.expectOwnIds();
});

test("a new history is taken over in slices, and a later run is not cut", async () => {
  const archive = await openSliced({ events: inserts(reading(1), ...DAYS) });
  const wider = { ...METRICS, note: "STRING" } as const;
  const noted = DAYS.map((row) => [...row, "x"]);
  await archive.history.overwrite(inserts(...noted), wider);
  expect(await archive.deploy(2)).toBe(2);
  await archive.deploy();
  await archive.expectRows([[...reading(1), null], ...noted], wider);

  await archive.history.append(deletes(...noted.slice(3)));
  expect(await archive.deploy()).toBe(1);
  await archive.expectRows([[...reading(1), null], ...noted.slice(0, 3)], wider);
});
