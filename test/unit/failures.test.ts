import { join } from "node:path";
import { expect, test } from "vitest";
import { paste } from "../support/advice.ts";
import { inserts, openArchive, reading } from "../support/archive.ts";
import { coldtier } from "../support/cli.ts";
import { folderWith } from "../support/folder.ts";
import { runInProcess } from "../support/in-process.ts";
import { problemLike } from "../support/problem.ts";

// Failures that belong to no one command, as a program that reads --json gets them.

const DUCKDB = "lakehouse: { duckdb: lake.duckdb, history_schema: lake.cdf, output_schema: lake.cold }";

async function failureOf(...args: string[]) {
  const { status, stdout } = await runInProcess([...args, "--json"]);
  return [status, JSON.parse(stdout).error];
}

test("a mistyped command is answered with the nearest one", async () => {
  const { code, stdout, stderr } = await coldtier(["refrsh", "--json"], {});
  expect([code, JSON.parse(stdout).error]).toEqual([2, problemLike("USAGE", "unknown command 'refrsh'", "--help")]);
  expect(stderr).toContain("Did you mean refresh?");
});

test("a command that needs Postgres says what to add to a configuration without it", async () => {
  const config = join(folderWith({ "coldtier.yml": DUCKDB }), "coldtier.yml");
  expect(await failureOf("install", "--config", config)).toEqual([
    2,
    problemLike("LAKEBASE_NOT_CONFIGURED", "coldtier.yml has no `lakebase` section", "Add `lakebase:` with `endpoint:"),
  ]);
});

test("a configuration, a demo or a lock file that cannot be written is named", async () => {
  const folder = folderWith({ file: "" });
  const within = join(folder, "file/within");
  const refusal = (path: string) => problemLike("WRITE_FAILED", `Cannot write ${path}: ENOTDIR`, "Check the folder");
  const config = join(within, "coldtier.yml");
  expect(await failureOf("init", "--duckdb", join(folder, "lake.duckdb"), "--config", config)).toEqual([
    1,
    refusal(config),
  ]);
  expect(await failureOf("demo", "--folder", within)).toEqual([1, refusal(within)]);

  const { project, deploy, expectRows } = await openArchive({ events: inserts(reading(1)), deploy: false });
  project.config.path = config;
  await expect(deploy()).rejects.toThrow(refusal(join(within, "coldtier.lock.json")));
  project.config.path = join(folder, "coldtier.yml");
  expect((await deploy()).outcome).toBe("unchanged");
  await expectRows([reading(1)]);
});

test("a failure that has no name gives its cause, and neither a stack nor a password", async () => {
  const { project } = await openArchive({ deploy: false });
  const lakehouse = () => Promise.reject(new TypeError("No route for postgres://app:hunter22@db.example.com"));
  const { code, output } = await paste({ ...project, lakehouse }, "coldtier refresh --json");
  expect([code, JSON.parse(output.split("error: ")[0]).error]).toEqual([
    1,
    problemLike("UNEXPECTED", /^No route for postgres:..app:\*\*\*@db.example.com$/, "--verbose"),
  ]);
  expect(output).not.toMatch(/hunter22|\n\s+at /);
});

/** Node then resolves packages as it does after `npm install --omit=optional`. */
const WITHOUT_DUCKDB = {
  "register.mjs": `import { register } from "node:module"; register("./hide.mjs", import.meta.url);`,
  "hide.mjs": `export const resolve = (name, context, next) => next(name.replace(/^@duckdb\\//, "@left-out/"), context);`,
};

test("without the optional DuckDB, a command that needs it says how to get it", async () => {
  const cwd = folderWith({ "coldtier.yml": DUCKDB, ...WITHOUT_DUCKDB });
  const { code, stdout } = await coldtier(["refresh", "--json"], {
    cwd,
    env: { NODE_OPTIONS: "--import ./register.mjs" },
  });
  expect([code, JSON.parse(stdout).error]).toEqual([
    2,
    problemLike("ENGINE_MISSING", "needs DuckDB", "`--include=optional`"),
  ]);
});
