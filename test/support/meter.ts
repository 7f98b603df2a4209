import type { Connection, Lakebase } from "../../src/lakebase/lakebase.ts";
import type { Lakehouse } from "../../src/lakehouse/lakehouse.ts";
import type { Project } from "../../src/project.ts";
import type { Sql, TableName } from "../../src/sql/fragment.ts";
import { queryOn } from "./database.ts";
import type { World } from "./world.ts";

/** What some work has cost, in figures that do not depend on load. */
export interface Cost {
  /** Rows and index entries that Postgres has read, of the ChronoTables and of the shadows. */
  table: number;
  shadow: number;
  /** The statements that each side got. A look at the lakehouse's catalog is its name. */
  postgres: string[];
  lakehouse: string[];
}

const READS = `
  SELECT coalesce(sum(n) FILTER (WHERE own.relispartition), 0)::float8 AS table,
    coalesce(sum(n) FILTER (WHERE NOT own.relispartition), 0)::float8 AS shadow
  FROM pg_class AS own, LATERAL (
    SELECT pg_stat_get_tuples_returned(own.oid) + coalesce(sum(pg_stat_get_tuples_returned(indexrelid)), 0) AS n
    FROM pg_index WHERE indrelid = own.oid) AS reads
  WHERE relkind = 'r' AND (relispartition OR relnamespace = 'lakets_cdf'::regnamespace)`;

/** Runs `work` on the world's project. A session reports its reads as it goes back to the pool. */
export async function costOf(world: World, work: (project: Project) => Promise<unknown>): Promise<Cost> {
  const [postgres, lakehouse]: string[][] = [[], []];
  const noting = <T extends object>(target: T, texts: string[], textOf: (method: string, first: never) => string) =>
    new Proxy(target, {
      get(_, method: string & keyof T) {
        const own = target[method];
        if (typeof own !== "function") return own;
        return (...values: unknown[]) => texts.push(textOf(method, values[0] as never)) && own.apply(target, values);
      },
    });
  const lake: Lakehouse = noting(
    world.lakehouse,
    lakehouse,
    (method, first: Partial<Sql & TableName>) =>
      first.render?.(world.lakehouse.dialect) ?? `${method} ${first.name ?? first.schema}`,
  );
  const lakebase: Lakebase = {
    ...world.lakebase,
    withConnection: (use) =>
      world.lakebase.withConnection((own) => use(noting<Connection<string>>(own, postgres, (_, text) => text))),
  };
  const reads = async () => (await queryOn<Pick<Cost, "table" | "shadow">>(world.admin, READS))[0];
  const before = await reads();
  await work({ ...world.project, lakehouse: async () => lake, lakebase: async () => lakebase });
  const after = await reads();
  return { table: after.table - before.table, shadow: after.shadow - before.shadow, postgres, lakehouse };
}

export const longestOf = ({ postgres, lakehouse }: Cost) =>
  Math.max(...[...postgres, ...lakehouse].map((text) => Buffer.byteLength(text)));
