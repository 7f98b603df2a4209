import { demand, type Excuses } from "./excuses.ts";
import { createOperator } from "./operator.ts";
import type { Site } from "./site.ts";
import { DAYS } from "./story.ts";
import { exists, readArchive, readLake, readShadow, SHADOW } from "./tiers.ts";

const ROUNDS = 6;

/** The feed catches up, and the operator takes advice until there is none, or it stays the same. Returns what is left. */
export async function settle(site: Site): Promise<string> {
  const { world, model, judge, feed, application } = site;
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
    (rounds[0] || (await feed.isMarked())) &&
    rounds.length < ROUNDS &&
    !(rounds[0] === rounds[1] && rounds[0] === rounds[2])
  );

  const [causes] = rounds;
  for (const cause of causes.split(", ").filter(Boolean))
    judge.demand(false, `UNMENDED: the advice does not mend ${causes}`, excusesFor(site, cause, causes));
  if (!causes) {
    // From here on the job alone must keep the archive exact.
    application.isMended();
    await application.write({ kind: "insert", day: DAYS - 1, readings: 1, twins: true });
    await application.write({ kind: "correct", pick: model.hot().length - 1, what: "value" });
  }
  await feed.deliver();
  await site.job.redeploy();
  for (const run of ["A", "B"]) site.job.kill(run);
  const cause = await site.runJob("A", Infinity);
  demand(!cause, `UNMENDED: all advice was taken, and the job stops with ${cause}`);
  site.demands.settled({ archive: await readArchive(world), shadow: await readShadow(world) }, !causes);
  if (!causes) site.demands.checkValues("view of all rows", await readLake(world, "lake.cold.metrics_all"));
  if (!causes && site.setting.rollup === "synced") await settleRollup(site);
  return causes;
}

/** Advice cannot bring back rows that people have made Postgres lose. It must mend everything else. */
function excusesFor(site: Site, cause: string, causes: string): Excuses {
  const rows = site.model.all();
  if (cause === "CHUNK_MISSING")
    return rows.flatMap(({ place, floor, may }) =>
      place === "dropped" ? [...may.leave, ...(floor === 0 ? may.linger : [])] : [],
    );
  // Nobody can know which of a late row's two forms under one key is the old one.
  if (cause === "TIERS_DIFFER")
    return rows.flatMap(({ place, late, alive, inHistory, may }) =>
      place === "lost"
        ? [...may.linger]
        : late && inHistory > alive && may.leave.has("stops the mirror") && "stops the mirror",
    );
  // Retention is not helped past a chunk that `verify` objects to.
  const follows = ["RETENTION_STALLED", "GATE_SHUT"].includes(cause) && causes.includes("TIERS_DIFFER");
  return follows ? excusesFor(site, "TIERS_DIFFER", causes) : [];
}

/** LakeTS goes on refreshing, and the RollUp's archive is brought up to date. */
async function settleRollup({ rollup, feed, command }: Site) {
  await rollup.refresh();
  await feed.deliver();
  await command("coldtier maintain --target prod");
  await rollup.checkArchive();
}
