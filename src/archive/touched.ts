import { z } from "zod";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { id, literal, type Sql, sql } from "../sql/fragment.ts";
import { relationOf, step, withSteps, wrapped } from "../sql/query.ts";
import type { Column } from "../sql/types.ts";
import { ORDINARY_TIMES, type Range } from "../time.ts";
import { hourOf, spansIn, timeSpan } from "../values/hours.ts";
import { outputsOf, timeColumnOf } from "./definition.ts";
import type { ArchiveState } from "./state.ts";
import { IS_EDIT } from "./statements/log.ts";
import { positionAt, subjectOf } from "./statements/subject.ts";

// At which times an archive's rows may have changed since a pass last looked. Both answers err on the side of too much.

/** How far an archive had come. Edits up to `ownRun` were those of the pass that took the bookmark. */
export const bookmarkSchema = z.object({
  generation: z.int(),
  run: z.int(),
  cursor: z.string(),
  events: z.string(),
  ownRun: z.int().optional(),
});
export type Bookmark = z.infer<typeof bookmarkSchema>;

export const bookmarkOf = ({ definition, progress }: ArchiveState): Bookmark => ({
  generation: definition.generation,
  run: Number(progress.run),
  cursor: String(progress.reached),
  events: String(progress.events_seen),
});

export interface Touched {
  ranges: Range[];
  /** False if rows may have changed at other times too. */
  isAll: boolean;
}

const UNKNOWN: Touched = { ranges: [], isAll: false };

/** The times of the events after the bookmark. They are not all after a migration, a late event, or someone's edit. */
export async function findArrivals(
  project: Project,
  state: ArchiveState,
  since: Bookmark | undefined,
): Promise<Touched> {
  const { definition, progress } = state;
  const time = timeColumnOf(definition);
  if (!time || since?.generation !== definition.generation || state.isMigrating) return UNKNOWN;
  const subject = subjectOf(project.config.lakehouse, definition, { table: state.history });
  const { history, event, log } = subject;
  const arrived = sql`
    SELECT ${timeSpan(time)}, count(*) AS events
    FROM ${history} WHERE ${event.position} > ${positionAt(subject, since.cursor)}
    GROUP BY ${hourOf(time)}
  `;
  const plainRuns = sql`
    SELECT count(*) FROM ${log}
    WHERE outcome = 'done' AND run > ${literal(since.run)} AND run <= ${literal(Number(progress.run))}
      AND NOT found_edit AND (run <= ${literal(since.ownRun ?? since.run)} OR NOT ${IS_EDIT})
  `;
  const statement = withSteps(
    [step(sql`arrived`, arrived)],
    sql`
      SELECT first_at, last_at, TRUE AS is_plain FROM arrived
      UNION ALL
      SELECT NULL, NULL, (SELECT count(*) FROM ${history}) - recent = ${literal(BigInt(since.events))}
        AND (${plainRuns}) = ${literal(Number(progress.run) - since.run)}
      FROM (SELECT coalesce(sum(events), 0) AS recent FROM arrived) AS counted
    `,
  );
  const rows = await (await project.lakehouse()).query(statement, project).catch(unlessUnreadable);
  return rows ? { ranges: spansIn(rows), isAll: rows.every(({ is_plain }) => is_plain === "true") } : UNKNOWN;
}

function unlessUnreadable(error: unknown): undefined {
  if (!hasCode(error, "LAKEHOUSE_NOT_FOUND", "LAKEHOUSE_FAILED", "VERSION_GONE")) throw error;
  return undefined;
}

/** An hour has a few commits, and a week without a pass has a thousand. */
const COMMITS_LISTED = [50, 1000];
/** Their paths make a statement of about 60 kB. */
const MOST_FILES = 300;

/** The archive's newest version, and the times in the files that others have changed after version `since`. */
export async function findOutsideEdits(project: Project, { definition }: ArchiveState, since: number | undefined) {
  const lakehouse = await project.lakehouse();
  const { archive } = outputsOf(project.config.lakehouse, definition.table);
  const time = timeColumnOf(definition);
  let version: number | undefined;
  for (const limit of since === undefined ? [1] : COMMITS_LISTED) {
    const commits = await lakehouse.versions(archive, limit);
    version = commits[0]?.version;
    if (!time || since === undefined || version === undefined) return { version, edited: [] };
    if (Number(commits.at(-1)?.version) > since + 1) continue;
    const foreign = commits.filter((each) => each.version > since && each.rewrites && !each.isOurs);
    if (foreign.length === 0) return { version, edited: [] };
    const ends = [Number(foreign.at(-1)?.version) - 1, Number(foreign[0]?.version)];
    const versions = ends.map((end) => relationOf({ table: archive, version: end }));
    return {
      version,
      edited: (await timesInChangedFiles(project, time, versions).catch(unlessUnreadable)) ?? [ORDINARY_TIMES],
    };
  }
  return { version, edited: [ORDINARY_TIMES] };
}

/** A deletion vector leaves a file its path, so files are told apart by their row counts too. That reads no column. */
async function timesInChangedFiles(project: Project, time: Column, versions: readonly Sql[]): Promise<Range[]> {
  const lakehouse = await project.lakehouse();
  const ofBoth = (query: (version: Sql) => Sql) =>
    sql`${query(versions[0] as Sql)}\nUNION ALL\n${query(versions[1] as Sql)}`;
  const files = ofBoth((version) => sql`SELECT _metadata.file_path AS path, count(*) AS n FROM ${version} GROUP BY 1`);
  const changed = await lakehouse.query(
    sql`SELECT DISTINCT path FROM (${files}) AS files GROUP BY path, n HAVING count(*) = 1 LIMIT ${literal(MOST_FILES + 1)}`,
    project,
  );
  if (changed.length === 0) return [];
  if (changed.length > MOST_FILES) return [ORDINARY_TIMES];
  const paths = wrapped(changed.map(({ path }) => literal(String(path))));
  const times = ofBoth(
    (version) => sql`SELECT ${id(time.name)} FROM ${version} WHERE _metadata.file_path IN (${paths})`,
  );
  const statement = sql`SELECT ${timeSpan(time)} FROM (${times}) AS touched GROUP BY ${hourOf(time)}`;
  return spansIn(await lakehouse.query(statement, project));
}
