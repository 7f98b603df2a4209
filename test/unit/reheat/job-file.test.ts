import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { parseConfig } from "../../../src/config/load.ts";
import { installScript, SCHEMA_REVISION } from "../../../src/lakebase/install.ts";
import { moverFile } from "../../../src/reheat/job-file.ts";
import { definitionOf, LAKEHOUSE } from "../../support/jobs.ts";

const settingsOf = (file: string) => JSON.parse(String(/^SETTINGS_JSON = r"""\n(.*?)^"""$/ms.exec(file)?.[1]));

test("the job's file says where Postgres is, and leaves the password out", () => {
  const url = "postgres://app%40x:s3cret-word@db.example.com:6543/my%20db?sslmode=require&password=other-s3cret";
  const file = moverFile(parseConfig(`${LAKEHOUSE}lakebase: { url: "${url}" }`, "coldtier.yml"), []);
  expect(file).not.toContain("s3cret");
  expect(settingsOf(file).lakebase).toEqual({
    host: "db.example.com",
    port: "6543",
    user: "app@x",
    database: "my db",
    sslmode: "require",
  });
});

test("no name can end the string that holds the settings", () => {
  const table = 'a"""\\"\'\'\'$&é';
  const config = parseConfig(LAKEHOUSE, "coldtier.yml");
  const file = moverFile(config, [definitionOf(table)]);
  expect(file.split('"""')).toHaveLength(moverFile(config, []).split('"""').length);
  expect(settingsOf(file).backlogs[table]).toContain(`lb__shadow_${table}_history`);
});

// An installed schema is upgraded only when its revision is lower, so a released script must never change under its number.
test("the install script is the one that its revision stands for", () => {
  const digest = createHash("sha256").update(installScript()).digest("hex").slice(0, 12);
  expect({ [SCHEMA_REVISION]: digest }).toMatchInlineSnapshot(`
    {
      "7": "21d7796fb03a",
    }
  `);
});
