import { POLICY, policyIn, readProperties, writeProperties } from "../../src/archive/properties.ts";
import { duckdb } from "../../src/sql/dialect.ts";
import { text } from "../support/time-travel.ts";
import type { World } from "../support/world.ts";
import type { Outcome } from "./cli.ts";
import { dayOf, demand, type Model, nameOf } from "./model.ts";
import { isMarked, readArchive, readLake } from "./tiers.ts";

type Rows = Awaited<ReturnType<typeof readLake>>;

const copiesIn = (rows: Rows, row: Rows[number]) => rows.filter((each) => nameOf(each) === nameOf(row)).length;
const holdsAll = (rows: Rows, others: Rows) => others.every((row) => copiesIn(rows, row) >= copiesIn(others, row));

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
  world: World,
  model: Model,
  clock: Record<"daysPassed" | "retentionSeconds", () => number>,
) {
  /** The history that the view is known to follow. */
  let followed: number | undefined;
  /** A migration is under way or was cut short, and may have renamed a column of the archive under the view. */
  let migrating = false;
  const follows = () => followed === model.histories();

  async function query() {
    try {
      await moveClock(world, clock.retentionSeconds());
      const rows = await readLake(world, "lake.cold.metrics_all");
      model.checkAll(rows, follows());
      return rows;
    } catch (error) {
      if (migrating && /Binder Error/.test(error.message)) return undefined;
      throw error;
    }
  }

  /** A refresh leaves the archive with what the view showed. While the guard objects, the view lacks no archived row. */
  async function compare(shown: Rows, earlier: Rows, cause: string) {
    const archive = await readArchive(world);
    // The archive also has retired columns.
    const names = Object.keys(shown[0]?.row ?? {});
    const listed = (rows: Rows) => String(rows.map(({ row }) => names.map((name) => row[name]).join(" ")).sort());
    // The CLI asks Postgres which old chunks are still hot, and so may apply removals that the view holds back.
    const removesOld = model.all().some((row) => dayOf(row) < clock.daysPassed() && row.inHistory < row.owed);
    const isHeldBack = holdsAll(shown, earlier) && holdsAll(shown, archive);
    const holds = cause ? isHeldBack : listed(shown) === listed(archive) || (removesOld && isHeldBack);
    demand(holds, `STALE: the view showed ${listed(shown)}, and a refresh left ${listed(archive)}`);
  }

  /** Goes around each command. One that is `disturbed` may be killed, or overlapped by anything. */
  async function watch(line: string, disturbed: boolean, run: () => Promise<Outcome>) {
    const isRefresh = !disturbed && /^coldtier refresh (metrics )?--target/.test(line);
    const shown = isRefresh && follows() ? await query() : undefined;
    const earlier = shown && (await readArchive(world));
    const deploys = /^coldtier (deploy-views|maintain|erase)/.test(line) && !/--dry-run|rollup/.test(line);
    migrating ||= deploys && !follows();

    const outcome = await run();
    const cause = String(outcome.problems.map(({ code }) => code));
    if (deploys && !disturbed && !cause && line.includes("deploy-views"))
      [followed, migrating] = [(await isMarked(world)) ? undefined : model.histories(), false];
    if (shown && (cause === "" || cause === "REMOVALS")) await compare(shown, earlier, cause);
    return outcome;
  }

  return { query, watch };
}
