// Installs the package as users do, from a tarball and from a Git URL, and uses it. Run it as `npm run test:package`.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { install, pack, ROOT, run } from "./install.ts";

const ENGINES = /node_modules\/(pg|@databricks|@duckdb|@electric-sql)[/-]/;

const TYPED_USE = `
import { ColdtierError, generate, refresh, withProject } from "coldtier";

const stale: string | undefined = generate({ check: true }).problem?.code;
const { tables } = await withProject({ config: "../coldtier-demo/coldtier.yml" }, (project) => refresh(project));
// @ts-expect-error: were the types missing, this would be allowed.
tables[0]?.noSuchField;
console.log(JSON.stringify([stale, tables.some(({ table }) => table === "metrics"), ColdtierError.name]));
`;

/** Prints every module that a process imports. */
const HOOK = `import { writeSync } from "node:fs";
export function load(url, context, next) { writeSync(2, url + "\\n"); return next(url, context); }`;

/** The demo has run the loop, and left a folder in which the commands that it suggests work. */
function checkDemo(folder: string, bin: string, printed: string) {
  // 36 devices, 288 times a day: ten days and the three hot ones, each less the ten deleted rows, and two cold days.
  assert.match(
    printed,
    /The gate held back .*pruned the shadow from 103,670 rows to the table's 31,094\. The archive has all 103,670\..*20,736 rows, equal to what was written.*metrics_all has all 104,102 rows/s,
  );
  const suggested = [...printed.matchAll(/^ {2}(?:node \S+|(?:npx )?coldtier) (.*)/gm)].map(([, words]) =>
    Array.from(words.matchAll(/"([^"]*)"|\S+/g), ([word, quoted]) => quoted ?? word),
  );
  const expected = [
    /104102/,
    /done +432 +432/,
    /^metrics: .*audited 7 seals/,
    /^metrics: ok/,
    /device-05/,
    /delivered 2 events/,
  ];
  assert.equal(suggested.length, expected.length);
  for (const [index, args] of suggested.entries()) assert.match(run(folder, bin, ...args).stdout, expected[index]);

  const oldest = "time = (SELECT min(time) FROM lake.cold.metrics_archive) AND device = 'device-07'";
  run(folder, bin, "demo", "sql", `UPDATE lake.cold.metrics_archive SET cpu = -1 WHERE ${oldest}`);
  const verified = spawnSync(bin, ["-c", "coldtier-demo/coldtier.yml", "verify", "--to", "9d"], {
    cwd: folder,
    encoding: "utf8",
  });
  assert.equal(verified.status, 3);
  assert.match(verified.stdout, /sealed .* differs from its seal/);
}

function checkUse(folder: string) {
  const [bin, bundle] = [join(folder, "node_modules/.bin/coldtier"), join(folder, "bundle")];
  mkdirSync(bundle);

  writeFileSync(join(folder, "hook.js"), HOOK);
  writeFileSync(
    join(folder, "trace.js"),
    'import { register } from "node:module"; register("./hook.js", import.meta.url);',
  );
  const traced = (...args: string[]) => run(folder, process.execPath, "--import", "./trace.js", bin, ...args);
  for (const flag of ["--help", "--version"]) assert.doesNotMatch(traced(flag).stderr, ENGINES);
  const demo = traced("demo");
  assert.match(demo.stderr, ENGINES);
  // On a busy machine it may say that it is still working.
  assert.deepEqual(demo.stderr.match(/^(?!file:|node:|data:|Still working).+/gm), null);
  checkDemo(folder, bin, demo.stdout);

  for (const file of ["coldtier.yml", "coldtier.lock.json"]) cpSync(join(ROOT, file), join(bundle, file));
  const { files } = JSON.parse(run(bundle, bin, "generate", "--json").stdout);
  for (const file of ["reheat.py", "maintain.py", "coldtier.mjs"])
    assert(files.some(({ path }) => path === `jobs/${file}`));
  run(bundle, process.execPath, "--check", "jobs/coldtier.mjs");
  for (const { path } of files.filter(({ path }) => !path.endsWith(".mjs"))) {
    const [made, committed] = [bundle, ROOT].map((each) => readFileSync(join(each, path), "utf8"));
    assert(made === committed, `${path} differs from the example bundle's. Run \`npm run generate\`.`);
  }

  writeFileSync(join(bundle, "use.ts"), TYPED_USE);
  run(bundle, join(ROOT, "node_modules/.bin/tsc"), "--strict", "--module", "nodenext", "--target", "es2023", "use.ts");
  assert.deepEqual(JSON.parse(run(bundle, process.execPath, "use.js").stdout), [null, true, "ColdtierError"]);
}

function checkLean(folder: string) {
  const bin = join(folder, "node_modules/.bin/coldtier");
  for (const file of ["coldtier.yml", "coldtier.lock.json"]) cpSync(join(ROOT, file), join(folder, file));
  run(folder, bin, "generate");
  writeFileSync(
    join(folder, "embedded.yml"),
    "lakehouse: { duckdb: lake.duckdb, history_schema: lake.cdf, output_schema: lake.cold }\nlakebase: { pglite: postgres }",
  );
  const needs = [
    [["demo"], /DuckDB|PGlite/],
    [["-c", "embedded.yml", "refresh"], /DuckDB/],
    [["-c", "embedded.yml", "install"], /PGlite/],
  ] as const;
  for (const [args, engine] of needs) {
    const { status, stderr } = spawnSync(bin, args, { cwd: folder, encoding: "utf8" });
    assert.equal(status, 2, stderr);
    assert.match(stderr, new RegExp(`needs (${engine.source}).*\\n.*--include=optional`));
  }
}

const scratch = mkdtempSync(join(tmpdir(), "coldtier-package-"));
try {
  const { repository, tarball } = pack(scratch);
  const packed = install(join(scratch, "tarball"), tarball);
  run(scratch, "diff", "--recursive", join(ROOT, "docs"), join(packed, "docs"));
  checkUse(join(scratch, "tarball"));
  console.log("From the tarball, --help loads no engine, and demo, generate and a typed import work.");
  install(join(scratch, "lean"), tarball, "--omit=optional");
  checkLean(join(scratch, "lean"));
  console.log("Without the optional dependencies generate works, and what needs an engine says how to get it.");
  run(scratch, "diff", "--recursive", packed, install(join(scratch, "git"), `git+${pathToFileURL(repository)}`));
  console.log("The Git URL installs the same files.");
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
