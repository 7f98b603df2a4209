import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { ERRORS } from "../../src/error-codes.ts";
import { FINDING_CODES } from "../../src/finding-codes.ts";

const listed = Object.values(ERRORS).flatMap(Object.keys);
const textOf = (folder: string, ending: string) =>
  readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(ending) && !/(error|finding)-codes(\.test)?\.ts$/.test(file))
    .map((file) => readFileSync(`${folder}/${file}`, "utf8"))
    .join("\n");

// The compiler checks the other direction for TypeScript, and cannot see into SQL.
test("the list has each code that the Postgres functions raise, and none that nothing uses", () => {
  const sql = textOf("sql/lakebase", ".sql");
  const raised = [...sql.matchAll(/(?:fail\('\w+',|'code',|THEN|ELSE) '([A-Z]+_[A-Z_]+)'/g)].map(([, code]) => code);
  expect(raised.length).toBeGreaterThan(20);
  expect(raised.filter((code) => !listed.includes(code))).toEqual([]);
  const used = new Set(`${sql} ${textOf("src", ".ts")}`.match(/\w+/g));
  expect(listed.filter((code, index) => !used.has(code) || listed.indexOf(code) !== index)).toEqual([]);
});

test("every code is named in a test", () => {
  const folders = readdirSync("test").filter((folder) => !["frozen", "simulation", "support"].includes(folder));
  const tests = folders.map((folder) => textOf(`test/${folder}`, ".ts")).join("\n");
  // An error that a test makes up shows nothing about when coldtier raises it.
  const named = tests.replace(/new ColdtierError\(\{\s*code: "\w+"/g, "");
  expect([...listed, ...FINDING_CODES].filter((code) => !named.includes(`"${code}"`))).toEqual([]);
});
