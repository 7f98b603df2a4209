import { POLICY, policyIn, readProperties, writeProperties } from "../../src/archive/properties.ts";
import { duckdb } from "../../src/sql/dialect.ts";
import { text } from "../support/time-travel.ts";
import type { World } from "../support/world.ts";
import type { Outcome } from "./cli.ts";
import { demand } from "./excuses.ts";
import type { Stage } from "./stage.ts";
import { isInLake, readArchive, readLake } from "./tiers.ts";

type Rows = Awaited<ReturnType<typeof readLake>>;

/** What an added column is in older rows, for which the archive itself keeps NULL. `checkValues` holds the view to it. */
const FILLS: Record<string, string> = { site: "here", zone: "z" };

/** The view's rows and the archive's, in the view's columns. A retyped one is left to `checkValues`. */
function listBoth(shown: Rows, archived: Rows) {
  const own = Object.keys(archived[0]?.row ?? {});
  const names = Object.keys(shown[0]?.row ?? {}).filter((name) => !own.includes(`${name}__v1`));
  return [shown, archived].map((rows) =>
    rows.map(({ row }) => names.map((name) => row[name] ?? FILLS[name]).join(" ")).sort(),
  );
}

const RETENTION = /(?<=epoch\("?_timestamp"?\) - )\d+/g;

/** A story's days pass by shortening `retention`, where real ones move the clock. What is deployed must see them too. */
async function moveClock({ lakehouse, project }: World, seconds: number) {
  if (Number(policyIn(await readProperties(project, "metrics"))) - seconds >= 3600)
    await writeProperties(project, "metrics", { [POLICY]: String(seconds) });
  const [view] = await lakehouse.query(text("SELECT sql, comment FROM duckdb_views() WHERE view_name = 'metrics_all'"));
  if (Number(view.sql?.match(RETENTION)?.[0]) - seconds < 3600) return;
  const create = view.sql?.replace(RETENTION, String(seconds)).replace(/^CREATE VIEW /, "CREATE OR REPLACE VIEW lake.");
  await lakehouse.query(
    text(`${create} COMMENT ON VIEW lake.cold.metrics_all IS ${duckdb.string(String(view.comment))}`),
  );
}

/** Someone who queries `metrics_all` at any moment. */
export function createAnalyst(
  { world, model, judge, demands }: Stage,
  clock: { retentionSeconds(): number },
  isMarked: () => Promise<boolean>,
) {
  /** The history that the view is known to follow. */
  let followed: number | undefined;
  /** A deployment is under way, was cut short or is due, so the view may name a column that the archive lacks. */
  let isUndeployed = false;
  const follows = () => followed === model.histories();

  async function query() {
    if (!(await isInLake(world))) return undefined;
    const rows = await moveClock(world, clock.retentionSeconds())
      .then(() => readLake(world, "lake.cold.metrics_all"))
      .catch(({ message }) =>
        judge.demand(false, `UNREADABLE: ${message}`, [
          isUndeployed && /Binder Error/.test(message) && "has not deployed",
        ]),
      );
    if (!rows) return undefined;
    // Where a refresh would stop, the view is the archive as it stands. `compare` holds it to the refresh's word.
    const [shown, archived] = model.mayBeGuarded() ? listBoth(rows, await readArchive(world)) : [];
    const stands = shown && String(shown) === String(archived);
    demands.view(rows, follows() && !stands);
    return rows;
  }

  /** A refresh leaves the archive with what the view showed, also one that stops. */
  async function compare(shown: Rows) {
    const [before, after] = listBoth(shown, await readArchive(world));
    demand(
      String(before) === String(after),
      `STALE: the view showed\n${before.join("\n")}\nand a refresh left\n${after.join("\n")}`,
    );
  }

  /** Goes around each command. One that is `disturbed` may be killed, or overlapped by anything. */
  async function watch(line: string, disturbed: boolean, run: () => Promise<Outcome>) {
    const isRefresh = !disturbed && /^coldtier refresh (metrics )?--target/.test(line);
    const shown = isRefresh && follows() ? await query() : undefined;
    const deploys = /^coldtier (deploy-views|maintain|erase)/.test(line) && !/--dry-run|rollup/.test(line);
    isUndeployed ||= deploys && !follows();

    const outcome = await run();
    const cause = String(outcome.problems.map(({ code }) => code));
    if (deploys && !disturbed && !cause && line.includes("deploy-views"))
      [followed, isUndeployed] = [(await isMarked()) ? undefined : model.histories(), false];
    if (shown && (cause === "" || cause === "REMOVALS")) await compare(shown);
    return outcome;
  }

  /** The archive under the view is no longer the one that was deployed. */
  function loses() {
    [followed, isUndeployed] = [undefined, true];
  }

  return { query, watch, loses };
}
