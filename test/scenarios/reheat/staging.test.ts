import { expect, test } from "vitest";
import { evict } from "../../../src/index.ts";
import type { Project } from "../../../src/project.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { actions, type Cold, openCold } from "../../support/cold.ts";

const RICH = {
  table: {
    columns: "time timestamptz NOT NULL, price numeric(38,18), doc jsonb, ref uuid, tags text[], code char(4), at inet",
  },
  fill: `INSERT INTO metrics SELECT '2024-03-01Z'::timestamptz + n * interval '1 hour', n / 3.0,
    jsonb_build_object('bb', ARRAY[n, 2], 'a', 'x, y: z'), md5(n::text)::uuid, ARRAY['a b', NULL], 'c', '10.0.0.1'
    FROM generate_series(1, 3) AS n`,
};
const DAY = { to: "2024-03-02" };

/** A project that notes whether each COPY goes into a table of text, can act before a chunk is checked, and can take it for large. */
function watching(cold: Cold, { beforeCheck = undefined, isLarge = false } = {}) {
  const copies: string[] = [];
  const { lakebase } = cold;
  const withConnection: typeof lakebase.withConnection = (work) =>
    lakebase.withConnection((connection) =>
      work({
        ...connection,
        copy(target, data) {
          copies.push(target.includes("(generation,") ? "text" : "direct");
          return connection.copy(target, data);
        },
        async query(statement, values) {
          if (statement.includes("check_stage")) await beforeCheck?.((text) => connection.script(text));
          const rows = await connection.query(statement, values);
          if (statement.includes('"plan"') && isLarge) for (const chunk of rows[0].result.chunks) chunk.textBytes = 1e9;
          return rows;
        },
      }),
    );
  const project: Project = { ...cold.project, lakebase: async () => ({ ...lakebase, withConnection }) };
  return { project, copies };
}

const archiveOf = (cold: Cold) => qualified({ ...cold.lake.config.outputSchema, name: "metrics_archive" });

const spell = (cold: Cold, doc: ReturnType<typeof sql>) =>
  cold.lakehouse.query(sql`UPDATE ${archiveOf(cold)} SET doc = ${doc}`);

test("values that Postgres parses are copied straight into their columns, with or without jsonb's spaces", async () => {
  const cold = await openCold(RICH);
  const { project, copies } = watching(cold);
  await spell(cold, sql`'{"a": "x, y: z", "bb": [' || hour(time) || ', 2]}'`);
  expect(actions(await cold.reheat(DAY, project))).toEqual(["load 3"]);
  await spell(cold, sql`'{"a":"x, y: z","bb":[' || hour(time) || ',2]}'`);
  expect(actions(await cold.reheat(DAY, project))).toEqual(["renew 3"]);
  expect(copies).toEqual(["direct"]);
  await cold.expectRows(3);
});

test("a lease whose checksum counted jsonb's spaces, as 0.1.0's did, is loaded again, or compared before it goes", async () => {
  const cold = await openCold(RICH);
  // A stored checksum is only ever tested for equality, so any other number stands for that release's.
  const takeOtherwise = () => cold.run("UPDATE coldtier.lease SET checksum = (checksum::numeric + 1)::text");
  await cold.reheat(DAY);
  await takeOtherwise();
  expect(actions(await cold.reheat(DAY))).toEqual(["reload 3"]);
  expect(actions(await cold.reheat(DAY))).toEqual(["renew 3"]);
  await cold.expectRows(3);

  await takeOtherwise();
  await cold.endLeases();
  await spell(cold, sql`replace(doc, 'x, y', 'x, q')`);
  expect(actions((await evict(cold.project)).tables[0])).toEqual(["ARCHIVE_LACKS_ROWS"]);
  await cold.expectRows(3);
  await spell(cold, sql`replace(doc, 'x, q', 'x, y')`);
  expect(actions((await evict(cold.project)).tables[0])).toEqual(["evict 3"]);
  await cold.expectRows(0, "false");
});

test("a value that Postgres prints otherwise goes through a table of text", async () => {
  const cold = await openCold(RICH);
  const { project, copies } = watching(cold);
  await spell(cold, sql`'{ "bb":[' || hour(time) || ',2], "a":"x, y: z"}'`);
  expect(actions(await cold.reheat(DAY, project))).toEqual(["load 3"]);
  expect(copies).toEqual(["direct", "text"]);
  await cold.expectRows(3);
});

test("a stored value that is not the one that was sent is never attached, by either way", async () => {
  const cold = await openCold(RICH);
  await cold.run(`
    CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.tags := '{}'; RETURN NEW; END $$`);
  const { project, copies } = watching(cold, {
    beforeCheck: (run) =>
      run(`DO $$ DECLARE staged regclass; BEGIN
      FOR staged IN SELECT relation FROM coldtier.staging JOIN pg_class ON oid = relation WHERE relpersistence = 'p' LOOP
        EXECUTE format('UPDATE %1$s SET tags = NULL; CREATE OR REPLACE TRIGGER spoil BEFORE INSERT ON %1$s FOR EACH ROW EXECUTE FUNCTION spoil()', staged);
      END LOOP; END $$`),
  });
  expect(actions(await cold.reheat(DAY, project))).toEqual(["CHECKSUM_MISMATCH"]);
  expect(copies.slice(0, 2)).toEqual(["direct", "text"]);
  await cold.expectRows(0, "false");
});

test("a large chunk passes through its table of text a slice at a time, and a NUL in an early one is named", async () => {
  const cold = await openCold(RICH);
  const staged = await cold.countStaged();
  const { project } = watching(cold, { isLarge: true });
  await spell(cold, sql`'{ "bb":[' || hour(time) || ',2], "a":"x, y: z"}'`);
  expect(actions(await cold.reheat(DAY, project))).toEqual(["load 3"]);
  expect(await staged()).toEqual([1, 1, 1]);
  await cold.expectRows(3);

  await cold.lakehouse.query(sql`UPDATE ${archiveOf(cold)} SET tags = '{a' || chr(0) || '}' WHERE hour(time) = 1`);
  const [{ problem }] = (await cold.reheat(DAY, project)).chunks;
  expect(problem?.message).toMatch(/the column tags of the row \(time=2024-03-01 01:.*NUL character/);
});
