import { randomBytes } from "node:crypto";
import { expect, onTestFinished } from "vitest";
import { parse } from "yaml";
import type { TableSettings } from "../../../../src/config/config.ts";
import { requireDuration } from "../../../../src/duration.ts";
import type { FindingCode } from "../../../../src/finding-codes.ts";
import { deployViews, refresh } from "../../../../src/index.ts";
import type { Lakebase } from "../../../../src/lakebase/lakebase.ts";
import { qualified, sql } from "../../../../src/sql/fragment.ts";
import { paste } from "../../../support/advice.ts";
import { openFilled, type SyncedOptions } from "../../../support/synced.ts";
import { READINGS, withLiveFeed } from "../../../support/world.ts";

export type Clinic = Awaited<ReturnType<typeof openClinic>>;

/** One way to come by a finding. By default `metrics` has four days archived, of which the first is dropped. */
export interface Case extends SyncedOptions {
  code: FindingCode;
  name: string;
  /** The table that is examined. */
  patient?: string;
  /** Leaves `metrics` as it was filled: not delivered, deployed or dropped from. */
  fresh?: true;
  cause: string | ((clinic: Clinic) => Promise<unknown>);
  /** The findings beside it. */
  also?: FindingCode[];
  says?: RegExp;
  /** What `status --max-lag` exits with, and the code of its problem if that is not the finding's. Default: 0. */
  monitor?: 1 | 3 | [1 | 3, string];
  /** What the fix's comments ask for. */
  byHand?: (clinic: Clinic, fix: string) => Promise<unknown>;
  /** How often the advice has to be taken, where its first part leads to the next. */
  rounds?: number;
  /** Each archived row's `value` at the end. Default: the first day's, and the table's later rows. */
  values?: number[];
  after?: (clinic: Clinic) => Promise<unknown>;
}

/** The values that READINGS gives the hours `from` up to `to`. */
export const hours = (from: number, to: number) =>
  Array.from({ length: to - from }, (_, hour) => [1, 2].map((device) => Number(`${from + hour}.${device}`))).flat();

const ascending = (values: unknown[]) => values.map(Number).sort((a, b) => a - b);

/** A project under a target. A second table stands by, with a delete that no advice for the first may apply. */
export async function openClinic({ fresh, fill = READINGS, table, postgres, tables, lake }: Partial<Case>) {
  const world = await openFilled({
    fill,
    ...(table && { table }),
    ...(postgres && { postgres }),
    ...(tables && { tables }),
    ...(lake && { lake }),
  });
  const { project, feed } = world;
  project.config.target = "prod";
  const asAdmin = (text: string) => world.admin.withConnection((connection) => connection.script(text));
  const archived = async (name: string) => {
    const archive = qualified({ ...world.lake.config.outputSchema, name: `${name}_archive` });
    return ascending((await world.inLake(sql`SELECT value FROM ${archive}`)).map((row) => row.value));
  };
  /** It leaves LakeTS' own trigger in place, under which more can go wrong. */
  const deploy = async (...names: string[]) => {
    await feed.flush();
    const config = { ...project.config, defaults: { ...project.config.defaults, mirror: false } };
    const deployed = await deployViews({ ...project, config }, { tables: names });
    expect(deployed.tables.flatMap((each) => each.problem ?? [])).toEqual([]);
  };
  await world.createTable({ name: "bystander", to: "2024-03-01" });
  await world.run("INSERT INTO bystander VALUES ('2024-03-01Z', 'a', 1), ('2024-03-01Z', 'b', 2)");
  if (!fresh) {
    await deploy("metrics", "bystander");
    await world.dropChunks("2024-03-02");
    await world.run("DELETE FROM bystander WHERE value = 2");
    await feed.flush();
  }

  return {
    ...world,
    asAdmin,
    deploy,
    archivedValues: archived,
    hotValues: async (source: string) =>
      ascending((await world.query(`SELECT value FROM ${source}`)).map((row) => row.value)),
    configure(name: string, settings: TableSettings) {
      project.config.tables = new Map([...project.config.tables, [name, settings]]);
    },
    async refresh(name = "metrics") {
      await feed.flush();
      return (await refresh(project, { tables: [name] })).tables[0].problem;
    },
    /** A new role, and Postgres as that role sees it. PGlite has one session, so this sets the role of the feed's. */
    async createRole(grants: string) {
      const name = `role_${randomBytes(4).toString("hex")}`;
      const [{ owner }] = await world.query<{ owner: string }>("SELECT current_user::text AS owner");
      await asAdmin(`CREATE ROLE ${name}; ${grants.replaceAll("ROLE", name).replaceAll("OWNER", owner)}`);
      onTestFinished(() =>
        asAdmin(`REASSIGN OWNED BY ${name} TO CURRENT_USER; DROP OWNED BY ${name}; DROP ROLE ${name}`),
      );
      let depth = 0;
      const lakebase: Lakebase = {
        ...world.admin,
        withConnection: (work) =>
          world.admin.withConnection(async (connection) => {
            depth++;
            await connection.script(`SET ROLE ${name}`);
            try {
              return await work(connection);
            } finally {
              if (--depth === 0 && !world.admin.hasSessions) await connection.script("RESET ROLE");
            }
          }),
      };
      return lakebase;
    },
  };
}

/** Takes a fix as it is printed: SQL goes to Postgres, settings to the configuration, and commands to the CLI. */
export async function follow(clinic: Clinic, table: string, fix: string) {
  const { project } = clinic;
  for (const [step] of fix.matchAll(
    /^(?:#|--|coldtier |retention:|prune:|exclude:).*|^[\s\S]+?;$(?=\n[#a-z]|(?![\s\S]))/gm,
  )) {
    if (/^(#|--)/.test(step)) continue;
    if (step.startsWith("coldtier ")) {
      expect(step).toMatch(/ --target prod$/);
      if (!step.startsWith("coldtier deploy-jobs")) expect(step).toContain(table);
      // It has to see for itself that the feed is behind.
      if (!/deploy-views .*--wait/.test(step)) await clinic.feed.flush();
      const { code, output } = await paste(withLiveFeed(project, clinic.feed), step);
      // These only look, and object as long as there is something to object to.
      const looks = /^coldtier (doctor|verify(?!.* --repair))/.test(step);
      expect(looks ? [0, 3] : [0], `${step}\n${output}`).toContain(code);
      const [statements] = /^ *BEGIN;$[\s\S]+COMMIT;$/m.exec(step.includes("verify") ? output : "") ?? [];
      if (statements) await clinic.run(statements);
      for (const [restoring] of step.includes("verify") ? output.matchAll(/(?<=^ *)coldtier restore .*/gm) : [])
        await follow(clinic, table, restoring);
    } else if (step.startsWith("retention:")) {
      clinic.configure(table, { retentionSeconds: requireDuration("retention", parse(step).retention) });
    } else if (step.startsWith("prune:")) clinic.configure(table, parse(step));
    else if (step.startsWith("exclude:")) project.config.exclude = parse(step).exclude;
    else if (step.includes("ON CATALOG")) continue;
    else await (step.includes("GRANT ") ? clinic.asAdmin(step) : clinic.run(step));
  }
}
