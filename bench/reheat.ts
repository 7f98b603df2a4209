import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { readLock } from "../src/archive/lock.ts";
import { evict, install, reheat } from "../src/index.ts";
import { moverFile } from "../src/reheat/job-file.ts";
import { databricks } from "../src/sql/dialect.ts";
import { id, join as list, sql } from "../src/sql/fragment.ts";
import { lakehouseChecksum, lakehouseRowText, postgresChecksum, postgresRowText } from "../src/values/checksum.ts";
import { valueText } from "../src/values/text.ts";
import { folderWith } from "../test/support/folder.ts";
import { setting } from "../test/support/lake.ts";
import { runServerless } from "../test/support/serverless.ts";
import { alternate, type Benchmark, figure, isTiny, type Result, ratio, type Scale, seconds, size } from "./harness.ts";
import { type ColdReadings, createColdReadings, RANGE, SHAPES } from "./reheat-data.ts";

const INDEXES = "CREATE INDEX ON plain (time DESC); CREATE INDEX ON plain (device, time DESC)";
const MEMORY_LIMIT_MB = 400;

const run = promisify(execFile);
const beside = (name: string) => fileURLToPath(new URL(name, import.meta.url));

export const benchmark: Benchmark = async (scale) => {
  const rows = 2_000_000 * scale.factor;
  const results = [
    await using("embedded", rows, (cold) => fromDuckDb(cold, scale, "simple columns", 0.85)),
    await using(
      "embedded",
      rows,
      (cold) => fromDuckDb(cold, scale, "with numeric, jsonb, uuid, text[] and bytea", 0.7),
      SHAPES.rich,
    ),
  ];
  // The peak is that of the built package, without a compiler in the process.
  await run("npm", ["run", "build"], { cwd: beside("..") });
  const [job, small] = await using(
    "real",
    rows,
    async (cold) => [await asJob(cold, scale), await peakMb(cold)] as const,
  );
  const peaks = [{ rows, mb: small }];
  if (!isTiny(scale)) peaks.push({ rows: rows * 5, mb: await using("real", rows * 5, peakMb) });
  const memory = {
    work: `peak memory of \`reheat\` from Spark, ${peaks.map((peak) => size(peak.rows)).join(" and ")} rows`,
    ...{ against: "", theirs: "", ratio: "" },
    ours: `${peaks.map(({ mb }) => figure(mb)).join(" and ")} MB`,
    target: `under ${MEMORY_LIMIT_MB} MB${peaks.length > 1 ? " at both" : ""}`,
    met: peaks.every(({ mb }) => mb < MEMORY_LIMIT_MB),
  };
  return [...results, memory, job];
};

async function using<T>(
  lake: "embedded" | "real",
  rows: number,
  work: (cold: ColdReadings) => Promise<T>,
  shape = SHAPES.simple,
) {
  const cold = await createColdReadings(lake, rows, shape);
  try {
    await install(cold.project);
    return await work(cold);
  } finally {
    await cold.close();
  }
}

/** Rows a second of `load`, which fills the ChronoTable through a lease, or the table `plain`. */
async function rate(cold: ColdReadings, table: "metrics" | "plain", load: () => Promise<unknown>) {
  await cold.run(`CREATE TABLE plain (${cold.columns})`);
  await cold.admin.withConnection((connection) => connection.script("CHECKPOINT"));
  const elapsed = await seconds(load);
  await cold.check(table);
  await cold.run("DROP TABLE plain");
  await evict(cold.project, { all: true, force: true });
  return cold.amount / elapsed;
}

async function fromDuckDb(cold: ColdReadings, scale: Scale, shape: string, atLeast: number): Promise<Result> {
  const psql = (...commands: string[]) =>
    run(join(setting("COLDTIER_TEST_POSTGRES_BIN"), "psql"), [
      ...[String(cold.url), "--no-psqlrc", "--set=ON_ERROR_STOP=1"],
      ...commands.map((command) => `--command=${command}`),
    ]);
  const file = join(folderWith(), "readings.tsv");
  await reheat(cold.project, RANGE);
  await psql(`\\copy (SELECT * FROM metrics ORDER BY time) TO '${file}'`);
  await evict(cold.project, { all: true, force: true });

  const rates = await alternate(
    scale,
    {
      reheat: () => rate(cold, "metrics", () => reheat(cold.project, RANGE)),
      psql: () => rate(cold, "plain", () => psql(`\\copy plain FROM '${file}'`, INDEXES)),
    },
    { warmUps: 0 },
  );
  return ratio(
    {
      work: `\`reheat\` of ${size(cold.amount)} rows in 4 chunks from DuckDB, checks included, ${shape}`,
      against: "`psql \\copy` from a ready file, plus the same indexes",
    },
    { ours: rates.reheat, theirs: rates.psql, unit: "rows/s" },
    { atLeast },
  );
}

const configOf = (cold: ColdReadings) => ({ ...cold.project.config, lakebase: { url: String(cold.url) } });

async function asJob(cold: ColdReadings, scale: Scale): Promise<Result> {
  const { hostname: host, port, username: user, password, pathname } = new URL(String(cold.url));
  const definitions = readLock(cold.project.config);
  const file = join(folderWith(), "reheat.py");
  writeFileSync(file, moverFile(configOf(cold), definitions));
  const flags = Object.entries(RANGE).map(([name, value]) => `--${name}=${value}`);

  const { columns } = definitions[0];
  const texts = list(columns.map(({ name, type }) => sql`${valueText(id(name), type)} AS ${id(name)}`));
  const plain = JSON.stringify({
    login: { host, port: Number(port), user, password, database: pathname.slice(1) },
    texts: sql`SELECT ${texts} FROM ${cold.archive}`.render(databricks),
    lakehouseChecksum: sql`SELECT ${lakehouseChecksum(lakehouseRowText(columns))} FROM ${cold.archive}`.render(
      databricks,
    ),
    postgresChecksum: `SELECT ${postgresChecksum(postgresRowText(columns))} FROM plain`,
    indexes: INDEXES,
  });

  const rates = await alternate(
    { ...scale, rounds: 1 },
    {
      job: () => rate(cold, "metrics", () => runServerless(file, ["reheat", ...flags], { PGPASSWORD: password })),
      plain: () => rate(cold, "plain", () => runServerless(beside("reheat-plain.py"), [plain], {})),
    },
  );
  return ratio(
    {
      work: `the Spark re-heat job, ${size(cold.amount)} rows in 4 chunks`,
      against: "a JDBC append, plus the same casts, checksum and indexes",
    },
    { ours: rates.job, theirs: rates.plain, unit: "rows/s" },
    { atLeast: 0.8 },
  );
}

async function peakMb(cold: ColdReadings): Promise<number> {
  const parameters = [configOf(cold), RANGE].map((value) => JSON.stringify(value));
  const { stdout } = await run(process.execPath, [beside("reheat-memory.mjs"), ...parameters]);
  await cold.check("metrics");
  return Number(stdout) / 1e6;
}
