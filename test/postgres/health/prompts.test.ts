import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { stripVTControlCharacters } from "node:util";
import { expect, test } from "vitest";
import { sql } from "../../../src/sql/fragment.ts";
import { folderWith } from "../../support/folder.ts";
import { openLake } from "../../support/lake.ts";
import { openFilled, unmirrored } from "../../support/synced.ts";
import { text } from "../../support/time-travel.ts";

const source = (path: string) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
const COLDTIER = [process.execPath, "--import", source("node_modules/tsx/dist/loader.mjs"), source("src/cli/main.ts")];
const [CTRL_C, CTRL_D] = ["\x03", "\x04"];

/** Runs the CLI on a pseudo-terminal, and types the next keys each time that `prompt` appears. */
async function onTerminal(cwd: string, line: string, prompt: string, keys: string[]) {
  const env = { PATH: process.env.PATH, HOME: cwd, TERM: "xterm" };
  const child = spawn("python3", [source("test/support/terminal.py"), ...COLDTIER, ...line.split(" ")], { cwd, env });
  let [screen, typed] = ["", 0];
  child.stdout.setEncoding("utf8").on("data", (part) => {
    screen += part;
    if (screen.split(prompt).length - 1 > typed) child.stdin.write(keys[typed++] ?? CTRL_C);
  });
  const [code] = await once(child, "close");
  return { code, typed, screen: stripVTControlCharacters(screen) };
}

test("init asks until it gets a choice, and Ctrl-C or Ctrl-D write nothing", async () => {
  const folder = folderWith();
  const lake = await openLake("embedded", join(folder, "lake.duckdb"));
  for (const schema of ["a", "b"])
    await lake.lakehouse.query(
      text(`CREATE SCHEMA lake.${schema}; CREATE TABLE lake.${schema}.lb__shadow_metrics_history (x INT)`),
    );
  await lake.close();
  const init = (...keys: string[]) => onTerminal(folder, "init --duckdb lake.duckdb", "Enter 1 to 2: ", keys);

  for (const key of [CTRL_C, CTRL_D])
    expect(await init(key)).toMatchObject({ code: 1, screen: expect.stringContaining("Interrupted.") });
  expect(existsSync(join(folder, "coldtier.yml"))).toBe(false);
  expect(await init("\r", "3\r", " 2 \r")).toMatchObject({
    code: 0,
    typed: 3,
    screen: expect.stringMatching(/1\. lake\.a\s+2\. lake\.b/),
  });
  expect(readFileSync(join(folder, "coldtier.yml"), "utf8")).toContain("history_schema: lake.b");
});

test("verify --repair repairs on a yes, and on nothing else", async () => {
  const original = join(folderWith(), "lake.duckdb");
  const world = await openFilled({ duckdb: original });
  world.project.config.lakebase = { url: world.url };
  await world.deploy();
  await world.run(unmirrored("INSERT INTO metrics VALUES ('2024-03-04Z', 'x', -1)"));
  const folder = folderWith({
    "coldtier.yml": `lakehouse: { duckdb: lake.duckdb, history_schema: lake.cdf, output_schema: lake.cold }\nlakebase: { url: "${world.url}" }`,
  });
  await world.inLake(sql`CHECKPOINT lake`);
  copyFileSync(original, join(folder, "lake.duckdb"));
  const shadowRows = async (keys: string) => {
    expect((await onTerminal(folder, "verify --repair --wait 0s", "[y/N] ", [keys])).typed).toBe(1);
    return world.count("lakets_cdf._shadow_metrics");
  };
  for (const keys of ["\r", "yo\r", CTRL_C]) expect(await shadowRows(keys)).toBe(192);
  expect(await shadowRows("Y\r")).toBe(193);
});
