import { ColdtierError, messageOf } from "../errors.ts";
import type { Row } from "../lakehouse/lakehouse.ts";
import { type OpenOptions, withProject } from "../open.ts";
import { sql } from "../sql/fragment.ts";
import type { Pg } from "../sql/postgres.ts";
import { demoFeed } from "./demo.ts";
import { configIn, DEMO_FOLDER } from "./folder.ts";

export interface DemoSqlOptions extends Pick<OpenOptions, "signal" | "onNotice"> {
  statement: string;
  folder?: string | undefined;
  /** Run it in Postgres rather than in the lakehouse, and then let the feed deliver what it wrote. */
  postgres?: boolean | undefined;
}

/** Runs one statement of the user's own on the demo's engines. */
export function demoSql({ statement, folder = DEMO_FOLDER, postgres, ...options }: DemoSqlOptions) {
  return withProject(
    { ...options, config: configIn(folder) },
    async (project): Promise<{ rows: Row[]; events: number }> => {
      if (!postgres) {
        // The statement is meant as code, so it takes the place of a template's own text.
        const written = sql(Object.assign([statement], { raw: [statement] }));
        return { rows: await (await project.lakehouse()).query(written), events: 0 };
      }
      const found = await (await project.lakebase())
        .withConnection((connection) => connection.query(statement as Pg))
        .catch((cause) => {
          const message = `Postgres answered: ${messageOf(cause)}`;
          throw new ColdtierError({ code: "LAKEBASE_FAILED", message, hint: "Give one statement at a time.", cause });
        });
      const text = (value: unknown) => (value === null || typeof value === "string" ? value : JSON.stringify(value));
      const rows = found.map((row) =>
        Object.fromEntries(Object.entries(row).map(([name, value]) => [name, text(value)])),
      );
      return { rows, events: await (await demoFeed(project)).flush() };
    },
  );
}
