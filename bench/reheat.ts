import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { readLock } from "../src/archive/lock.ts";
import { evict, install, reheat } from "../src/index.ts";
import { moverFile } from "../src/reheat/job-file.ts";
import { databricks } from "../src/sql/dialect.ts";
import { id, join as list, literal, sql } from "../src/sql/fragment.ts";
import { lakehouseChecksum, lakehouseRowText, postgresChecksum, postgresRowText } from "../src/values/checksum.ts";
import { valueText } from "../src/values/text.ts";
import { folderWith } from "../test/support/folder.ts";
import { setting } from "../test/support/lake.ts";
import { runServerless } from "../test/support/serverless.ts";
import { alternate, type Benchmark, figure, isTiny, type Result, ratio, type Scale, seconds, size } from "./harness.ts";
import { COLUMNS, type ColdReadings, createColdReadings, RANGE } from "./reheat-data.ts";

const INDEXES = "CREATE INDEX ON plain (time DESC); CREATE INDEX ON plain (device, time DESC)";
const MEMORY_LIMIT_MB = 400;

const run = promisify(execFile);
const beside = (name: string) => fileURLToPath(new URL(name, import.meta.url));

export const benchmark: Benchmark = async (scale) => {
  const rows = 2_000_000 * scale.factor;
  const results = await using("embedded", rows, (cold) => fromDuckDb(cold, scale));
  // The peak is that of the built package, without a compiler in the process.
  await run("npm", ["run", "build"], { cwd: beside("..") });
  const [job, small] = await using(
    "real",
    rows,
    async (cold) => [await asJob(cold, scale), await peakMb(cold)] as const,
  );
  const peaks = [{ rows, mb: small }];
  if (!isTiny(scale)) peaks.push({ rows: rows * 10, mb: await using("real", rows * 10, peakMb) });
  const memory = {
    work: `peak memory of \`reheat\` from Spark, ${peaks.map((peak) => size(peak.rows)).join(" and ")} rows`,
    ...{ against: "", theirs: "", ratio: "" },
    ours: `${peaks.map(({ mb }) => figure(mb)).join(" and ")} MB`,
    target: `under ${MEMORY_LIMIT_MB} MB${peaks.length > 1 ? " at both" : ""}`,
    met: peaks.every(({ mb }) => mb < MEMORY_LIMIT_MB),
  };
  return [...results, memory, job];
};

async function using<T>(lake: "embedded" | "real", rows: number, work: (cold: ColdReadings) => Promise<T>) {
  const cold = await createColdReadings(lake, rows);
  try {
    await install(cold.project);
    return await work(cold);
  } finally {
    await cold.close();
  }
}

/** Rows a second of `load`, which fills the ChronoTable through a lease, or the table `plain`. */
async function rate(cold: ColdReadings, table: "metrics" | "plain", load: () => Promise<unknown>) {
  await cold.run(`CREATE TABLE plain (${COLUMNS})`);
  await cold.admin.withConnection((connection) => connection.script("CHECKPOINT"));
  const elapsed = await seconds(load);
  await cold.check(table);
  await cold.run("DROP TABLE plain");
  await evict(cold.project, { all: true, force: true });
  return cold.amount / elapsed;
}

async function fromDuckDb(cold: ColdReadings, scale: Scale): Promise<Result[]> {
  const psql = (...commands: string[]) =>
    run(join(setting("COLDTIER_TEST_POSTGRES_BIN"), "psql"), [
      ...[String(cold.url), "--no-psqlrc", "--set=ON_ERROR_STOP=1"],
      ...commands.map((command) => `--command=${command}`),
    ]);
  async function fileOf(rows: number) {
    const file = join(folderWith(), "readings.tsv");
    const select = sql`SELECT time, device, cpu, memory FROM ${cold.archive} ORDER BY time LIMIT ${literal(rows)}`;
    await cold.lakehouse.query(sql`COPY (${select}) TO ${literal(file)} (DELIMITER ${literal("\t")}, HEADER false)`);
    return file;
  }
  const sample = Math.ceil(cold.amount / 50);
  const [whole, part] = [await fileOf(cold.amount), await fileOf(sample)];
  await cold.run(`
    SELECT lakets.enable_lvc('metrics', '{device}', '{cpu}');
    SELECT lakets.add_tiering_policy('metrics', '1 day');
    SELECT lakets.create_rollup('hourly', $$
      SELECT date_trunc('hour', time) AS bucket, device, avg(cpu) FROM metrics GROUP BY 1, 2 $$, '1 hour', 'metrics');
    SELECT lakets.enable_rollup_invalidation('hourly')`);

  const rates = await alternate(scale, {
    reheat: () => rate(cold, "metrics", () => reheat(cold.project, RANGE)),
    psql: () => rate(cold, "plain", () => psql(`\\copy plain FROM '${whole}'`, INDEXES)),
    async parent() {
      await cold.run("SELECT lakets._ensure_partitions(1, 0, 0, '2024-01-06Z', '2024-01-06Z')");
      const elapsed = await seconds(() => psql(`\\copy metrics FROM '${part}'`));
      await cold.check("metrics", sample);
      await cold.run("DROP TABLE metrics_20240106_000000; TRUNCATE lakets_cdf._shadow_metrics, _lvc_metrics");
      return sample / elapsed;
    },
  });
  const work = `\`reheat\` of ${size(cold.amount)} rows in 4 chunks from DuckDB, checks included`;
  const against = (theirs: number) => ({ ours: rates.reheat, theirs, unit: "rows/s" });
  return [
    ratio({ work, against: "`psql \\copy` from a ready file, plus the same indexes" }, against(rates.psql), {
      atLeast: 0.7,
    }),
    ratio(
      { work: "the same", against: `copying ${size(sample)} rows through the parent, triggers on` },
      against(rates.parent),
      { atLeast: 30 },
    ),
  ];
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

  const rates = await alternate(scale, {
    job: () => rate(cold, "metrics", () => runServerless(file, ["reheat", ...flags], { PGPASSWORD: password })),
    plain: () => rate(cold, "plain", () => runServerless(beside("reheat-plain.py"), [plain], {})),
  });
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
