import type { Lakebase } from "../../src/lakebase/lakebase.ts";
import { ENGINES } from "./lake.ts";

// Rows are written by a role that owns nothing, since LakeTS' triggers run with the writer's rights.

/** A user's workspace gets no role of ours. */
const IS_USED = ENGINES !== "workspace";

const STATEMENT = /(?:[^;'"$]|'[^']*'|"[^"]*"|(\$\w*\$)[\s\S]*?\1|\$)+/g;
const WRITE = /^\s*(?:INSERT INTO|UPDATE|DELETE FROM) ((?:"[^"]*"|[\w.])+)/;

/** What whoever calls LakeTS' functions directly has to grant afterwards. `sync enable` does it for a shadow. */
const ON_NEW_TABLES = `
  DO $$
  DECLARE
    made regclass;
  BEGIN
    FOR made IN SELECT oid FROM pg_class WHERE relname ~ '^_(shadow|lvc)_' AND relkind = 'r' LOOP
      EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO application', made);
    END LOOP;
    GRANT USAGE ON SCHEMA lakets_cdf TO application;
  END $$`;

/** Creates the role, with the rights on LakeTS' catalog that its manual lists. */
export async function createApplication(owner: Lakebase, admin: Lakebase) {
  const tables = new Set<string>();
  if (IS_USED) {
    const [{ name }] = await owner.withConnection((each) => each.query("SELECT quote_ident(current_user) AS name"));
    await admin.withConnection((connection) =>
      connection.script(`
        DO $$ BEGIN
          CREATE ROLE application;
          GRANT application TO ${name} WITH INHERIT false;
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
        END $$`),
    );
    await owner.withConnection((connection) =>
      connection.script(`
        GRANT USAGE ON SCHEMA lakets TO application;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA lakets TO application;
        GRANT USAGE ON ALL SEQUENCES IN SCHEMA lakets TO application;
        ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO application;
        ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT USAGE ON SEQUENCES TO application`),
    );
  }

  return {
    /** The statements that hand it a table. Both names are quoted. */
    adopt(schema: string, name: string) {
      if (!IS_USED) return "";
      tables.add(`${schema}.${name}`.replaceAll('"', "").replace(/^public\./, ""));
      return `GRANT USAGE ON SCHEMA ${schema} TO application; GRANT SELECT, INSERT, UPDATE, DELETE ON ${schema}.${name} TO application`;
    },

    /** The same script, in which it is this role that writes to its tables. */
    route: (script: string) =>
      script.replace(STATEMENT, (statement) => {
        if (IS_USED && /lakets\.enable_(sync|lvc)\(/.test(statement)) return `${statement};${ON_NEW_TABLES}`;
        const isOwn = tables.has(String(WRITE.exec(statement)?.[1].replaceAll('"', "")));
        return isOwn ? `SET ROLE application;${statement};RESET ROLE` : statement;
      }),
  };
}
