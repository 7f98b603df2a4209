import { z } from "zod";
import { type Definition, definitionSchema, FORMAT } from "../../archive/definition.ts";
import { feederSchema } from "../../archive/feeder.ts";
import { asTexts } from "../../archive/statements/ledger.ts";
import { BEGINNING } from "../../archive/statements/subject.ts";
import type { Row } from "../../lakehouse/lakehouse.ts";
import type { Project } from "../../project.ts";
import { literal, type Sql, sql } from "../../sql/fragment.ts";
import { cast, ordinal } from "../../sql/functions.ts";
import { sameName } from "../../text.ts";
import type { Reshape } from "../reshape.ts";

// Up to format 5 the refresh log held an archive's state. Each entry that changed the state carried all of its cursors,
// and some a `deployment` as JSON or a list of `kept` transactions.

/** The `revision` of the entry that ends those formats, and of all after it. No earlier job was written for it. */
export const FENCE = `format-${FORMAT}`;

export const CHANGED_STATE = sql`outcome IN ('migrating', 'deployed', 'started', 'done') AND format < ${literal(FORMAT)}`;

const range = z.object({ from: z.string(), to: z.string() });

const deploymentSchema = z.object({
  definition: definitionSchema,
  history: z.object({ catalog: z.string(), schema: z.string(), name: z.string() }),
  feeder: feederSchema.optional(),
  sealing: z
    .object({
      ranges: z.array(range.extend({ run: z.int() })),
      voidUntil: z.int().optional(),
      hasGaps: z.boolean().optional(),
      expired: z.array(range).optional(),
      expiring: z.array(range).optional(),
      /** Their seals were lifted, and their rows stayed though the history had lost them. */
      restored: z.array(range).optional(),
    })
    .optional(),
  erasure: z.object({ at: z.string(), generation: z.int(), lsn: z.string().optional() }).optional(),
  expireAfter: z.string().optional(),
});

export type OldDeployment = z.infer<typeof deploymentSchema>;

export interface OldLog {
  log: Sql;
  /** The last entry that changed the state. */
  last: Row;
  deployment: OldDeployment;
  /** That entry belongs to that deployment. */
  isCoherent: boolean;
  /** None of the seals that it tells of is missing. */
  hasAllSeals: boolean;
}

const STATE_COLUMNS = {
  entry: "BIGINT",
  run: "BIGINT",
  outcome: "STRING",
  revision: "STRING",
  origin: "STRING",
  applied_to: "STRING",
  read_to: "STRING",
  events_seen: "BIGINT",
  newest_at: "STRING",
  keeps: "BOOLEAN",
  windows: "STRING",
  deployment: "STRING",
} as const;

export async function queryRows(project: Project, statement: Sql): Promise<Row[]> {
  return (await project.lakehouse()).query(statement, project);
}

/** A revision was `definition@format+seals.lists`, with all but the first part optional. */
function partsOf({ revision }: Row) {
  const [, definition, seals] = /^(\w+)(?:@\d+)?(?:\+(\d+))?/.exec(revision ?? "") ?? [];
  return { definition, seals: Number(seals ?? 0) };
}

/** Undefined if the log has no deployment left. */
export async function readOldLog(project: Project, log: Sql): Promise<OldLog | undefined> {
  const newest = (which: Sql) => sql`(SELECT * FROM ${log} WHERE ${which} ORDER BY entry DESC LIMIT 1)`;
  const statement = sql`
    SELECT ${asTexts(STATE_COLUMNS)}, (SELECT count(*) FROM ${log} WHERE outcome = 'sealed') AS seals
    FROM (${newest(CHANGED_STATE)} UNION ALL ${newest(sql`deployment IS NOT NULL`)}) AS newest
  `;
  const [deployed, last] = (await queryRows(project, statement)).sort((a, b) => Number(a.entry) - Number(b.entry));
  if (!last || !deployed?.deployment) return undefined;
  const [then, now] = [partsOf(deployed), partsOf(last)];
  return {
    log,
    last,
    deployment: deploymentSchema.parse(JSON.parse(deployed.deployment)),
    isCoherent: then.definition === now.definition,
    hasAllSeals: then.seals === now.seals && Number(last.seals) >= now.seals,
  };
}

/** A cursor of today, for one that was a position as text. */
export function asCursor({ system, timestampType }: Definition, position: Sql): Sql {
  const type = system === "current" ? "BIGINT" : timestampType;
  return sql`greatest(${ordinal(cast(position, type), type)}, ${literal(BigInt(BEGINNING))})`;
}

export const ofGeneration = ({ generation }: Definition) =>
  sql`${CHANGED_STATE} AND generation = ${literal(generation)}`;

/** How far events had passed the guard, and how far the last run that ended had come. */
export async function readCursors(project: Project, { log, last, deployment: { definition } }: OldLog) {
  const furthest = (which: Sql) =>
    cast(sql`max(CASE WHEN ${which} THEN ${asCursor(definition, sql`read_to`)} END)`, "STRING");
  const statement = sql`
    SELECT ${furthest(sql`entry = ${literal(Number(last.entry))}`)} AS reached, ${furthest(sql`outcome = 'done'`)} AS ended
    FROM ${log} WHERE ${ofGeneration(definition)}
  `;
  const [row] = await queryRows(project, statement);
  return { reached: row?.reached ?? BEGINNING, ended: row?.ended ?? BEGINNING };
}

/** What a migration that was cut short has yet to do, as JSON. */
export async function readReshape(project: Project, { log, last, deployment }: OldLog): Promise<string | undefined> {
  const { columns, retired, generation } = deployment.definition;
  const statement = sql`
    SELECT outcome, generation, detail FROM ${log}
    WHERE outcome = 'deployed' OR outcome = 'planned' AND revision = ${literal(String(partsOf(last).definition))}
    ORDER BY entry DESC LIMIT 1
  `;
  const [entry] = await queryRows(project, statement);
  if (entry?.outcome === "planned") return String(entry.detail);
  if (Number(entry?.generation) === generation) return undefined;

  // A migration of format 1 logged nothing. It only moved aside the columns whose names new ones take.
  const asides = columns.flatMap(({ name, since }) => {
    const aside = retired.findLast((each) => sameName(each.name.replace(/__v\d+$/, ""), name));
    return aside && since === generation ? { from: name, to: aside.name } : [];
  });
  // Nor did a log that was started again, whose definition knows only of the renames that are due.
  const due = columns.flatMap(({ name, since, formerly = [] }) =>
    entry || since === generation ? [] : formerly.slice(-1).map((from) => ({ from, to: name })),
  );
  return JSON.stringify({ renames: [...due, ...asides], fills: [] } satisfies Reshape);
}
