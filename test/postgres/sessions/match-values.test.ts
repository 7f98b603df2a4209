import { expect, test } from "vitest";
import { erase, evict, install } from "../../../src/index.ts";
import { actions, openCold } from "../../support/cold.ts";
import { connectTo, queryOn } from "../../support/database.ts";
import { openFrozen } from "../../support/frozen.ts";
import { createRole, openSession } from "../../support/sessions.ts";

const SECRET = "patient-zero";
const ONE_DAY = { to: "2024-03-02" };
const MATCHED = { ...ONE_DAY, match: { device: [SECRET] } };
const fill = `INSERT INTO metrics VALUES ('2024-03-01Z', '${SECRET}', 1), ('2024-03-01Z', 'd1', 2), ('2024-03-01Z', 'd2', 3)`;

/** All that a role gets from the schema's tables and views, and from the functions that list leases, errors included. */
async function shownTo(url: string | undefined) {
  const session = await openSession(url);
  const { rows } = await session.query(
    "SELECT oid::regclass::text AS name FROM pg_class WHERE relnamespace = 'coldtier'::regnamespace AND relkind IN ('r', 'v')",
  );
  const statements = [
    ...rows.flatMap(({ name }) => [`TABLE ${name}`, `SELECT FROM ${name} WHERE selections::text::int = 0`]),
    "SELECT * FROM coldtier.live_leases()",
    "SELECT coldtier.leases()",
    "SELECT coldtier.due(jsonb_build_object('parent', parent::oid), '{}') FROM coldtier.lease",
    "DELETE FROM metrics",
  ];
  const shown: unknown[] = [];
  for (const statement of statements)
    shown.push(
      await session.query(statement).then(
        ({ rows }) => rows,
        (error) => [error.message, error],
      ),
    );
  return JSON.stringify(shown);
}

test("only a table's owners see the values that a lease was asked for by", async () => {
  const cold = await openCold({ fill });
  const reader = await createRole(cold);
  await cold.run(
    `ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO ${reader.name}; GRANT DELETE ON metrics TO ${reader.name}`,
  );
  await cold.reheat(MATCHED);
  await cold.run(`ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM ${reader.name}`);
  expect(await shownTo(reader.url)).not.toContain(SECRET);
  expect(await queryOn(await connectTo(reader.url), "SELECT * FROM coldtier.lease")).toMatchObject([
    { row_count: "1", selections: [{ match: { device: [] } }] },
  ]);

  expect(actions(await cold.reheat({ ...ONE_DAY, match: { device: ["d1"] } }))).toEqual(["reload 2"]);
  expect(await shownTo(cold.url)).toContain(SECRET);
  await cold.run("DROP TABLE metrics");
  expect(await shownTo(reader.url)).not.toContain(SECRET);
});

test("an upgrade hides the values of an earlier lease, which an owner of the table alone still evicts by them", async () => {
  const frozen = await openFrozen({ lake: "embedded" });
  const [reader, member, role] = [await createRole(frozen), await createRole(frozen), await createRole(frozen)];
  await frozen.run(
    `UPDATE coldtier.lease SET selections = jsonb_set(selections, '{0,match}', '{"device": ["d1", "d2", "${SECRET}"]}')`,
  );
  await role.asAdmin(`
    GRANT owner TO ${member.name};
    GRANT USAGE ON SCHEMA lakets TO ${role.name}; GRANT SELECT ON ALL TABLES IN SCHEMA lakets TO ${role.name};
    GRANT CREATE ON SCHEMA public TO ${role.name};
    ALTER TABLE metrics OWNER TO ${role.name}; ALTER TABLE metrics_20240301_000000 OWNER TO ${role.name}`);
  await install({ ...frozen.project, lakebase: () => connectTo(member.url) });
  expect(await shownTo(reader.url)).not.toContain(SECRET);
  expect(await shownTo(role.url)).toContain(SECRET);

  const { tables } = await evict({ ...frozen.project, lakebase: () => connectTo(role.url) }, { all: true });
  expect(tables.flatMap(actions)).toEqual(["evict 3"]);
  expect(await shownTo(frozen.url)).not.toContain(SECRET);
});

test.for(["is there", "has lost its partition", "has lost its table"])(
  "erase leaves no value of a lease that %s",
  async (state) => {
    const cold = await openCold({ fill });
    await cold.reheat(MATCHED);
    if (state === "has lost its partition") await cold.run("DROP TABLE metrics_20240301_000000");
    if (state === "has lost its table")
      await cold.run(
        "DROP TABLE metrics; DELETE FROM lakets._chunk_metadata; DELETE FROM lakets._chronotable_registry",
      );
    const [erased] = (await erase(cold.project, { match: MATCHED.match })).tables;
    expect([erased.rows.archive, await cold.count("coldtier.lease")]).toEqual([1, 0]);
    expect(await shownTo(cold.url)).not.toContain(SECRET);
  },
);
