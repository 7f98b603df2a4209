// A second archive, a branch, and either side lost or put back to an earlier time.
import type { Project } from "../../src/project.ts";
import { duckdb } from "../../src/sql/dialect.ts";
import { type Database, openCopy, queryOn, rollBack } from "../support/database.ts";
import { text } from "../support/time-travel.ts";
import type { World } from "../support/world.ts";
import { runCommand } from "./cli.ts";
import { lineOf } from "./commands.ts";
import { demand } from "./excuses.ts";
import type { Site } from "./site.ts";
import type { StepOf } from "./story.ts";
import { exists, isInLake, listTables, readArchive, readShadow, SHADOW } from "./tiers.ts";

type Meanwhile = () => Promise<void>;

const inLake = ({ lakehouse }: World, statement: string) => lakehouse.query(text(statement));

const isPaired = async (world: World) =>
  (await exists(world, "coldtier.pairing")) && (await world.count("coldtier.pairing WHERE table_name = 'metrics'")) > 0;

/** Once both sides have been put back, neither knows of an erasure. The manual says to repeat it then. */
function noteSetBack({ erasures }: Site, side: "archive" | "database") {
  erasures.areOwed ||= erasures.setBack.add(side).size === 2;
}

/** Every row that a stranger's command could change in Postgres. */
async function fingerprint(world: World) {
  const tables = await world.query(`
    SELECT oid::regclass AS name FROM pg_class
    WHERE relkind = 'r' AND (relnamespace = 'coldtier'::regnamespace OR oid = to_regclass('${SHADOW}')) ORDER BY oid`);
  const names = [...tables.map(({ name }) => String(name)), "metrics", "lakets._chunk_metadata"];
  const each = names.map((name) => `SELECT '${name}' || ROW(t.*)::text AS line FROM ${name} AS t`);
  return (await world.rows(`(${each.join(" UNION ALL ")}) AS lines`)).join("\n");
}

/** A configuration with another `output_schema`, which would give up all that it could. It only reads, or it stops. */
export async function useSecondArchive(site: Site, step: StepOf<"a second archive">) {
  const { world, project } = site;
  if (!(await isPaired(world))) return;
  const { lakehouse, lakebase } = project.config;
  const schema = step.knowsPostgres ? "second" : "reader";
  const config = {
    ...project.config,
    lakehouse: { ...lakehouse, outputSchema: { ...lakehouse.outputSchema, schema } },
    lakebase: step.knowsPostgres ? lakebase : undefined,
    tables: new Map([["metrics", step.knowsPostgres ? { gate: false, prune: true, mirror: false } : {}]]),
  };
  const before = await fingerprint(world);
  const line = step.knowsPostgres ? lineOf(site, step) : "coldtier deploy-views metrics";
  const { problems } = await runCommand({ ...project, config }, line.replace(/^coldtier sync \w+/, "$& --wait 0s"));
  site.log(`$ ${line}, for the schema ${schema}: ${problems.map(({ code }) => code)}`);
  const after = await fingerprint(world);
  demand(after === before, `STRANGER: a second archive has changed Postgres from\n${before}\nto\n${after}`);
  demand(!(await listTables(world, "second")).includes("metrics_archive"), "STRANGER: a second archive was created");
  await site.checkArchive();
}

/** A copy of the database with a feed into the same schema. Someone writes there, and runs production's command on it. */
export async function branch(site: Site, step: StepOf<"a branch">) {
  const { world, project, application, calendar } = site;
  const copy = await openCopy(world);
  try {
    const deliver = await site.feed.ofBranch(copy);
    await deliver();
    const writes = `
      UPDATE metrics SET device = 'dev' WHERE ${application.time()} >= '${calendar.start(4)}Z';
      DELETE FROM metrics WHERE ${application.time()} < '${calendar.start(3)}Z'`;
    // A branch has production's re-heated rows and broken triggers too, which refuse writes.
    await queryOn(copy.lakebase, `DO $$ BEGIN ${writes}; EXCEPTION WHEN OTHERS THEN END $$`);
    await deliver();
    const onBranch: Project = { ...project, lakebase: async () => copy.lakebase };
    const line = lineOf(site, step).replace(/^coldtier sync \w+/, "$& --wait 0s");
    const { problems } = await runCommand(onBranch, line);
    site.log(`$ ${line}, on the branch: ${problems.map(({ code }) => code)}`);
  } finally {
    await copy.close();
  }
  await site.checkArchive();
}

/** Until it is back or given up, nothing takes its name. The model goes on checking what was dropped. */
export async function loseArchive(
  site: Site,
  { withItsLog, isUndropped }: StepOf<"lose the archive">,
  meanwhile: Meanwhile,
) {
  const { world, model } = site;
  const names = ["metrics_archive", ...(withItsLog ? ["metrics_ledger", "metrics_refresh_log"] : [])];
  if (!(await isPaired(world)) || !(await isInLake(world))) return;
  for (const name of names) await inLake(world, `ALTER TABLE lake.cold.${name} RENAME TO dropped_${name}`);
  site.analyst.loses();
  await meanwhile();
  const created = (await listTables(world)).filter((name) => names.includes(name));
  demand(created.length === 0, `REPLACED: ${created} was created again, without a person's word`);
  for (const name of names) {
    const dropped = `lake.cold.dropped_${name}`;
    await inLake(world, isUndropped ? `ALTER TABLE ${dropped} RENAME TO ${name}` : `DROP TABLE ${dropped}`);
  }
  if (isUndropped) return;
  // The advice is to put a ledger that is left out of the way.
  await inLake(world, "DROP TABLE IF EXISTS lake.cold.metrics_ledger");
  model.giveUpArchive([]);
  noteSetBack(site, "archive");
  await site.command("coldtier deploy-views metrics --adopt --target prod");
}

/** As RESTORE TABLE does it, for the archive and its log: rows, columns and properties. */
export async function rollBackArchive(site: Site, meanwhile: Meanwhile) {
  const { world, model } = site;
  const tables = await inLake(
    world,
    "SELECT table_name AS name, sql, comment FROM duckdb_tables() WHERE schema_name = 'cold' AND table_name LIKE 'metrics%'",
  );
  for (const { name } of tables)
    await inLake(world, `CREATE OR REPLACE TABLE lake.past.${name} AS FROM lake.cold.${name}`);
  await meanwhile();
  for (const { name, sql, comment } of tables) {
    await inLake(world, String(sql).replace(/^CREATE TABLE (lake\.)?/, "CREATE OR REPLACE TABLE lake."));
    await inLake(world, `INSERT INTO lake.cold.${name} FROM lake.past.${name}`);
    if (comment) await inLake(world, `COMMENT ON TABLE lake.cold.${name} IS ${duckdb.string(comment)}`);
  }
  site.log("The archive and its log are put back.");
  model.giveUpArchive(await readArchive(world));
  noteSetBack(site, "archive");
  site.analyst.loses();
}

/** A point-in-time restore, after which the feed is created anew. */
export async function rollBackDatabase(site: Site, meanwhile: Meanwhile) {
  const backup = await openCopy(site.world);
  try {
    const putBack = site.model.backUpDatabase(await readShadow(site.world));
    await meanwhile();
    await rollBack(site.world, backup);
    site.log("Postgres is put back.");
    putBack();
    noteSetBack(site, "database");
  } finally {
    await backup.close();
  }
  await site.others.setUpDatabase();
  await site.feed.act({ does: "move to _1" });
  await site.rollup.observe(true);
}

/** A new database under the old name, with LakeTS and an empty table. */
export async function loseDatabase(site: Site) {
  const { world, application, others } = site;
  await rollBack(world, site.emptyDatabase as Database);
  site.model.loseDatabase();
  noteSetBack(site, "database");
  await world.run("UPDATE lakets._chronotable_registry SET created_at = now(); SELECT lakets.disable_sync('metrics')");
  await application.migrateAgain();
  await world.run("SELECT lakets.enable_sync('metrics')");
  await others.setUpDatabase();
  await site.feed.act({ does: "move to _1" });
  await site.rollup.observe(true);
}
