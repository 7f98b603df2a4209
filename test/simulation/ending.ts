import { text } from "../support/time-travel.ts";
import { demand } from "./model.ts";
import { createOperator } from "./operator.ts";
import type { Site } from "./site.ts";
import { DAYS } from "./story.ts";
import { exists, isMarked, readArchive, readShadow, SHADOW } from "./tiers.ts";

const ROUNDS = 5;

/** The feed catches up, and the operator takes advice until there is none, or it stays the same. */
export async function settle(site: Site): Promise<string> {
  const { world, model, feed, application } = site;
  const attend = createOperator(site);
  await feed.act({ does: "resume" });
  const rounds: string[] = [];
  do {
    // The feed takes up a new shadow at its first row, which no advice can supply.
    if (model.hot().length === 0 && (await exists(world, SHADOW)) && (await world.count(SHADOW)) === 0)
      await application.write({ kind: "insert", day: DAYS - 1, readings: 1, twins: false });
    const causes = [];
    for (const verb of ["refresh", "doctor", "verify", "maintain"] as const) {
      await feed.deliver();
      causes.push(...(await attend(verb)));
    }
    rounds.unshift([...new Set(causes)].sort().join(", "));
    // Finishing a resnapshot takes `maintain` two passes, and it objects to nothing in between.
  } while (
    (rounds[0] || (await isMarked(world))) &&
    rounds.length < ROUNDS &&
    !(rounds[0] === rounds[1] && rounds[0] === rounds[2])
  );

  const [causes] = rounds;
  const checkSettled = async () => {
    await feed.deliver();
    await site.job.redeploy();
    for (const run of ["A", "B"]) site.job.kill(run);
    const cause = await site.runJob("A", Infinity);
    demand(!cause, `All advice was taken, and the job stops with ${cause}`);
    model.checkSettled({ archive: await readArchive(world), shadow: await readShadow(world) }, !causes);
  };
  demand(isJustified(site, causes), `The advice does not mend ${causes}`);
  if (!causes) {
    // From here on the job alone must keep the archive exact.
    application.isMended();
    await application.write({ kind: "insert", day: DAYS - 1, readings: 1, twins: true });
    await application.write({ kind: "correct", pick: model.hot().length - 1, what: "value" });
  }
  await checkSettled();
  if (!causes && site.setting.rollup === "synced") await checkRollup(site);
  return causes || "exact";
}

/** Advice cannot bring back rows that Postgres has lost. It must mend everything else. */
function isJustified({ model, setting }: Site, causes: string) {
  const rows = model.all();
  const excuses = {
    "": true,
    CHUNK_MISSING: rows.some(({ place, floor, exposed }) => place === "dropped" && (floor === 0 || exposed)),
    // The operator cannot know which of a late row's two forms is the old one.
    TIERS_DIFFER: rows.some(
      ({ place, late, exposed, alive, inHistory }) =>
        place === "truncated" || (setting.key && late && exposed && inHistory > alive),
    ),
    // Retention is not helped past a chunk that `verify` objects to.
    RETENTION_STALLED: causes.includes("TIERS_DIFFER"),
    GATE_SHUT: causes.includes("TIERS_DIFFER"),
  };
  return causes.split(", ").every((cause) => excuses[cause]);
}

async function checkRollup({ world, command }: Site) {
  await command("coldtier refresh rollup_daily --target prod");
  const query = (from: string) => `SELECT concat(extract(day FROM bucket), device, n) AS line FROM ${from} ORDER BY 1`;
  const table = await world.query(query("_rollup_daily"));
  const archive = await world.lakehouse.query(text(query("lake.cold.rollup_daily_archive")));
  const [wanted, found] = [table, archive].map((rows) => String(rows.map(({ line }) => line)));
  demand(found === wanted, `The RollUp has ${wanted}, and its archive ${found}`);
}
