import type { ErrorCode } from "../error-codes.ts";
import { hasCode, type Problem, toProblem } from "../errors.ts";
import { discoverHistories } from "../history/discover.ts";
import type { Project } from "../project.ts";
import { id, nothing, type Sql, sql, word } from "../sql/fragment.ts";
import { asText, cast } from "../sql/functions.ts";
import { all, step, withSteps } from "../sql/query.ts";
import { isoTime } from "../time.ts";
import { checkHistory, historyChanged } from "./changed.ts";
import type { Definition, Schemas } from "./definition.ts";
import { checkArchive } from "./edited.ts";
import type { ArchiveState } from "./state.ts";
import { progressIn } from "./state.ts";
import { type Lookup, progressSteps } from "./statements/progress.ts";
import { positionAt, type Subject, subjectOf } from "./statements/subject.ts";
import { continuityStep } from "./statements/survey.ts";

/** A half-open range of the time column, as expressions that compare with it. Either end may be left open. */
export interface Bounds {
  from?: Sql | undefined;
  to?: Sql | undefined;
}

export interface Backlog {
  /** Events that the archive has yet to apply. Those that turned up behind the cursor count for every range. */
  events: number;
  /** When the oldest of them reached the history, in ISO 8601. */
  oldestAt?: string | undefined;
  /** Why no refresh can apply them: HISTORY_CHANGED, HISTORY_MISSING and the like. `events` is then 0. */
  changed?: Problem | undefined;
}

const OBSTACLES: ErrorCode[] = [
  "HISTORY_CHANGED",
  "HISTORY_MISSING",
  "HISTORY_AMBIGUOUS",
  "HISTORY_NOT_FOUND",
  "ARCHIVE_CHANGED",
  "ARCHIVE_MISSING",
];

/** How far an archive is behind its history, over all times or within `bounds`. */
export async function readBacklog(project: Project, state: ArchiveState, bounds: Bounds = {}): Promise<Backlog> {
  const { table } = state.definition;
  try {
    await checkArchive(project, state);
    await checkHistory(project, state, (await discoverHistories(project)).get(table));
    const subject = subjectOf(project.config.lakehouse, state.definition);
    const [row] = await (await project.lakehouse()).query(queryOn(subject, [], progressIn(state), bounds), project);
    if (row?.changed === "true") throw await historyChanged(project, state);
    return { events: Number(row?.events), oldestAt: row?.oldest_at ? isoTime(row.oldest_at) : undefined };
  } catch (error) {
    if (!hasCode(error, ...OBSTACLES)) throw error;
    return { events: 0, changed: toProblem(error, table) };
  }
}

/** For a job: one row with `events`, `oldest_at` and `changed`, all text. It fails if the history has lost a column. */
export function backlogQuery(schemas: Schemas, definition: Definition, bounds: Bounds = {}): Sql {
  const subject = subjectOf(schemas, definition);
  const lookUp: Lookup = (column, type) => sql`(SELECT ${cast(word(column), type)} FROM progress LIMIT 1)`;
  return queryOn(subject, progressSteps(subject), lookUp, bounds);
}

/** For a job: one row with the ledger's `format`, and its `definition`, `feeder` and `readings`, which are JSON. */
export const deploymentQuery = (ledger: Sql) =>
  sql`SELECT format, definition, feeder, readings FROM ${ledger} WHERE fact = 'state' ORDER BY entry DESC LIMIT 1`;

function queryOn(subject: Subject, steps: Sql[], value: Lookup, { from, to }: Bounds): Sql {
  const { history, event, definition } = subject;
  const time = definition.time && id(definition.time);
  const unapplied = sql`
    SELECT count(*) AS events, ${asText(sql`min(${event.timestamp})`, definition.timestampType)} AS oldest_at
    FROM ${history}
    WHERE ${all(
      sql`${event.position} > ${positionAt(subject, sql`CASE WHEN ${value("recomputes", "BOOLEAN")} THEN -1 ELSE ${value("reached", "BIGINT")} END`)}`,
      time && from ? sql`${time} >= ${from}` : nothing,
      time && to ? sql`${time} < ${to}` : nothing,
    )}
  `;
  return withSteps(
    [...steps, continuityStep(subject, value), step(sql`unapplied`, unapplied)],
    sql`
      SELECT
        ${cast(sql`unapplied.events + greatest(surplus, 0)`, "STRING")} AS events,
        unapplied.oldest_at,
        ${cast(sql`overwritten`, "STRING")} AS changed
      FROM unapplied CROSS JOIN history_now
    `,
  );
}
