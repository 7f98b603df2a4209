import { readdirSync } from "node:fs";
import type { Reporter, TestModule, Vitest } from "vitest/node";
import { UNSENT } from "../spark/unsent.ts";
import { recordedStatements } from "../support/statements.ts";
import { type Template, templatesIn, unsent } from "./templates.ts";

const VERB =
  /^\s*(SELECT|WITH|INSERT|MERGE|UPDATE|DELETE|CREATE|ALTER|DROP|COMMENT ON|DESCRIBE|SHOW|RESTORE|OPTIMIZE|VACUUM|EXPLAIN)\b/;

const isStatement = ({ pieces }: Template) => VERB.test(pieces[0]);
const textOf = ({ pieces }: Template) => pieces.join("…").replace(/\s+/g, " ").trim();
const isExcused = (template: Template) =>
  UNSENT.some(({ file, begins = "" }) => file === template.file && textOf(template).startsWith(begins));

/** Fails the suite `spark` if src has a statement that it did not send. */
export default class EveryStatement implements Reporter {
  #isAsked = false;

  onInit({ config }: Vitest) {
    this.#isAsked = process.env.COLDTIER_TEST_SUITE === "spark" && !config.testNamePattern;
  }

  onTestRunEnd(modules: readonly TestModule[]) {
    const files = readdirSync("test/spark", { recursive: true, encoding: "utf8" }).filter((file) =>
      file.endsWith(".test.ts"),
    );
    if (!this.#isAsked || modules.filter((module) => module.ok()).length < files.length) return;

    const all = templatesIn("src");
    const missed = unsent(all, recordedStatements());
    const share = (of: Template[], less: Template[]) => `${of.length - less.length} of ${of.length}`;
    const statements = share(all.filter(isStatement), missed.filter(isStatement));
    console.log(
      `Spark was sent ${statements} statements and queries in src, and ${share(all, missed)} templates in all.`,
    );

    for (const template of missed.filter((each) => isStatement(each) && !isExcused(each))) {
      console.error(
        `No test in test/spark sends src/${template.file}:${template.line}: ${textOf(template).slice(0, 80)}`,
      );
      process.exitCode = 1;
    }
  }
}
