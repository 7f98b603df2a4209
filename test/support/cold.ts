import { expect } from "vitest";
import { deployViews, install, type ReheatOptions, type ReheatResult, reheat } from "../../src/index.ts";
import { openWorld, READINGS, type World, type WorldOptions } from "./world.ts";

type TableOptions = NonNullable<Parameters<World["createTable"]>[0]>;

export interface ColdOptions extends WorldOptions {
  table?: TableOptions;
  /** Statements that fill the table. Default: 48 rows a day, 2024-03-01 to 03-04. */
  fill?: string;
  /** Chunks that end by then are dropped. Default: all four days. */
  coldUntil?: string;
}

export const ALL_DAYS = { table: "metrics", from: "2024-03-01", to: "2024-03-05" };

/** A world whose table has been filled, archived and dropped. The table `original` keeps a copy of its rows. */
export async function openCold({ table = {}, fill = READINGS, coldUntil = ALL_DAYS.to, ...options }: ColdOptions = {}) {
  const world = await openWorld({ lake: "embedded", ...options });
  const { name = "metrics", schema = "public" } = table;
  const relation = [schema, name].map((part) => `"${part.replaceAll('"', '""')}"`).join(".");
  await world.createTable(table);
  await world.run(`${fill}; CREATE TABLE original AS SELECT * FROM ${relation}`);

  async function archive() {
    await world.feed.flush();
    expect((await deployViews(world.project)).tables.flatMap((each) => each.problem ?? [])).toEqual([]);
  }
  await archive();
  await world.dropChunks(coldUntil, name, schema);
  world.project.notices.length = 0;

  return {
    ...world,
    archive,

    /** Switches sync off and on, which leaves the archive with the only copy of the cold rows. */
    async shrink() {
      await world.run(`
        SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics');
        WITH hot AS (INSERT INTO metrics VALUES (now()) RETURNING *) INSERT INTO original TABLE hot`);
      await archive();
    },

    /** Changes the table, its shadow and `original` alike. */
    alter: (...changes: string[]) =>
      world.run(
        changes
          .flatMap((change) =>
            ["metrics", "lakets_cdf._shadow_metrics", "original"].map((name) => `ALTER TABLE ${name} ${change}`),
          )
          .join(";"),
      ),

    /** The same project, under a target that advice must name. */
    targeted: { ...world.project, config: { ...world.project.config, target: "prod" } },

    reheat: (asked: Partial<ReheatOptions> = {}, project = world.project) =>
      reheat(project, { ...ALL_DAYS, table: name, ...asked }),

    /** Expects the table to hold just the original rows that satisfy `where`, of which there are `amount`. */
    async expectRows(amount: number, where = "true") {
      const rows = await world.rows(relation);
      expect(rows).toEqual(await world.rows(`original WHERE ${where}`));
      expect(rows).toHaveLength(amount);
    },

    /** Tables that coldtier made and that are not attached, by Postgres' own catalog. */
    strays: () =>
      world.count(`
        pg_class WHERE relkind = 'r' AND NOT relispartition
          AND oid IN (SELECT conrelid FROM pg_constraint WHERE conname ~ '^coldtier_')`),

    /** From now on, notes how many rows each table of text has when it is converted. The result reads those numbers. */
    async countStaged() {
      await install(world.project);
      await world.run(`
        CREATE TABLE staged (n int8);
        ALTER FUNCTION coldtier.convert RENAME TO plain_convert;
        CREATE FUNCTION coldtier.convert(source jsonb, texts regclass, staged regclass) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
          EXECUTE format('INSERT INTO public.staged SELECT count(*) FROM %s', texts);
          PERFORM coldtier.plain_convert(source, texts, staged);
        END $$`);
      return async () => (await world.query("SELECT n::int FROM staged")).map(({ n }) => n as number);
    },

    endLeases: (where = "true") => world.run(`UPDATE coldtier.lease SET expires_at = now() WHERE ${where}`),
  };
}

export type Cold = Awaited<ReturnType<typeof openCold>>;

/** Each chunk's action and rows, or its problem's code. */
export function actions({ chunks }: { chunks: Pick<ReheatResult["chunks"][number], "rows" | "problem">[] }) {
  return chunks.map((chunk) => chunk.problem?.code ?? `${(chunk as { action?: string }).action} ${chunk.rows}`);
}

/** The statement that ends a line of advice. */
export const statementIn = (advice = "") => String(/: ((?:SELECT|ALTER|CREATE|DELETE) .*;)$/m.exec(advice)?.[1]);
