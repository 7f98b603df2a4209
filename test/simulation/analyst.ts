import type { World } from "../support/world.ts";
import type { Outcome } from "./cli.ts";
import { demand, type Held, type Model, nameOf } from "./model.ts";
import { readArchive, readLake } from "./tiers.ts";

const MAY_MIGRATE = /^coldtier (deploy-views|maintain)(?! rollup)/;

const listed = (rows: readonly Held[]) => rows.map((row) => `${nameOf(row)} ${JSON.stringify(row.others)}`).sort();
const holdsAll = (rows: readonly Held[], others: readonly Held[]) =>
  others.every(
    (row) =>
      [rows, others].map((of) => of.filter((it) => nameOf(it) === nameOf(row)).length).reduce((a, b) => a - b) >= 0,
  );

/** Someone who queries `metrics_all` at any moment. */
export function createAnalyst(world: World, model: Model) {
  /** The history that the view is known to follow. */
  let followed: number | undefined;
  /** A migration is under way or was cut short, and may have renamed a column of the archive under the view. */
  let migrating = false;

  async function query() {
    try {
      const rows = await readLake(world, "lake.cold.metrics_all");
      model.checkAll(rows, followed === model.histories());
      return rows;
    } catch (error) {
      if (migrating && /Binder Error/.test(error.message)) return undefined;
      throw error;
    }
  }

  /** Around a command. A refresh that nothing disturbs must leave the archive with what the view showed before it. */
  async function watch(line: string, disturbed: boolean, mayDiffer: boolean, run: () => Promise<Outcome>) {
    const isRefresh = !disturbed && /^coldtier refresh (metrics )?--target/.test(line);
    const before = isRefresh && followed === model.histories() ? await query() : undefined;
    const history = model.histories();
    if (MAY_MIGRATE.test(line) && followed !== history) migrating = true;
    const outcome = await run();
    if (line.startsWith("coldtier deploy-views") && !/--dry-run|rollup/.test(line)) {
      if (!disturbed && outcome.problems.length === 0) [followed, migrating] = [history, false];
    }

    const codes = String(outcome.problems.map(({ code }) => code));
    if (before && (codes === "" || codes === "REMOVALS")) {
      const archive = await readArchive(world);
      const common = archive.map((row) => ({ ...row, others: pick(row, before[0]) }));
      const [shown, held] = [listed(before.map((row) => ({ ...row, others: pick(row, before[0]) }))), listed(common)];
      const holds = codes || mayDiffer ? holdsAll(before, archive) : String(shown) === String(held);
      demand(holds, `STALE: the view showed ${shown}, and a refresh left ${held}`);
    }
    return outcome;
  }

  return { query, watch };
}

/** The archive also has retired columns. */
const pick = ({ row }, model) => Object.fromEntries(Object.keys(model?.row ?? {}).map((name) => [name, row[name]]));
