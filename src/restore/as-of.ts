import { anyRow } from "../archive/any-row.ts";
import { earlierForms, retypedColumns } from "../archive/conversions.ts";
import { booksOf, timeColumnOf } from "../archive/definition.ts";
import { isErasureOwed, readForgotten } from "../archive/erasure.ts";
import type { ArchiveState } from "../archive/state.ts";
import type { Moment } from "../archive/statements/as-of.ts";
import { asOfQuery } from "../archive/statements/as-of.ts";
import { IS_EDIT } from "../archive/statements/log.ts";
import { BEGINNING, digestOf, positionAt, type Subject, subjectOf } from "../archive/statements/subject.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, id, join, literal, type Sql, sql } from "../sql/fragment.ts";
import { asText, cast, typed } from "../sql/functions.ts";
import { all } from "../sql/query.ts";
import { count } from "../text.ts";
import { fullTime, parseTime, shortTime } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { compareTime, inRange } from "../values/ranges.ts";

/** A query for the rows of a range as `<table>_all` had them at an ISO time. `archive` is a version of the archive. */
export async function rowsAsOf(
  project: Project,
  state: ArchiveState,
  { time, archive, range: asked }: { time: string; archive: Sql; range: OpenRange },
): Promise<(range: OpenRange) => Sql> {
  const { definition, history } = state;
  const version = (await (await project.lakehouse()).versions(history, 1))[0]?.version;
  const subject = { ...subjectOf(project.config.lakehouse, definition, { table: history, version }), archive };
  await requireReach(project, subject, state, time);
  await refuseBlanks(project, subject, asked);
  const moment = {
    isLater: compareTime({ name: "_timestamp", type: definition.timestampType }, sql`>`, time),
    ...(await readMoment(project, state, time)),
    isForgotten: await readForgotten(project, subject, state),
  };
  await requireEveryRow(project, subject, moment, time);
  return (range) => asOfQuery(subject, moment, range);
}

const tooEarly = ({ definition: { table } }: Pick<Subject, "definition">, message: string, hint: string) =>
  new ColdtierError({ code: "AS_OF_TOO_EARLY", kind: "check", table, message, hint });

/** After a conversion, the history has NULL in the cold rows that the shadow still had. */
async function refuseBlanks(project: Project, subject: Subject, range: OpenRange): Promise<void> {
  const { definition, history, event } = subject;
  const { archive } = subjectOf(project.config.lakehouse, definition);
  const within = inRange(timeColumnOf(definition), range);
  for (const column of retypedColumns(definition)) {
    const hadValue = join(
      earlierForms(definition, column).map(({ name }) => sql`${id(name)} IS NOT NULL`),
      " OR ",
    );
    const events = sql`
      ${history} AS e
      SEMI JOIN (SELECT ${digestOf(subject)} AS _coldtier_digest FROM ${archive} WHERE ${within} AND (${hadValue})) AS older
        ON _coldtier_digest = ${digestOf(subject)}
    `;
    if (!(await anyRow(project, events, all(within, event.adds, sql`${id(column.name)} IS NULL`)))) continue;
    const message = `The history has no ${column.name} for rows of this range that were cold when that column was retyped.`;
    throw tooEarly(
      subject,
      message,
      "Begin the range after them with --from. To load them as they are now, leave out --as-of.",
    );
  }
}

/**
 * A row that only the archive had at that moment is in no history once it has left. That shows in the count: the last run
 * before the moment must come out with the rows that it logged, less those that have expired since.
 */
async function requireEveryRow(project: Project, subject: Subject, moment: Moment, time: string): Promise<void> {
  const { ledger, log, definition } = subject;
  const lakehouse = await project.lakehouse();
  const later = sql`
    SELECT
      min_by(rows_after - rows_added + rows_removed, entry) AS rows_then, sum(rows_removed) AS removed,
      coalesce(sum(CASE WHEN ${IS_EDIT} AND expiring IS NOT NULL THEN rows_removed END), 0) AS expired
    FROM ${log}
    LEFT JOIN (SELECT DISTINCT entry AS expiring FROM ${ledger} WHERE act = 'expiring') AS expiries ON expiring = ledger_entry
    WHERE outcome = 'done' AND generation = ${literal(definition.generation)} AND run > ${literal(moment.run)}
  `;
  const [since] = await lakehouse.query(later, project);
  if (Number(since?.removed) <= Number(since?.expired)) return;
  const cursor = positionAt(subject, String(moment.mark - moment.base));
  const then = {
    ...moment,
    ended: moment.run,
    isLater: sql`FALSE`,
    isForgotten: (at: Sql) => sql`(${at} > ${cursor} OR ${moment.isForgotten(at)})`,
  };
  const rows = sql`SELECT count(*) AS n FROM (${asOfQuery(subject, then, { from: null, to: null })}) AS past`;
  const lacking =
    Number(since?.rows_then) - Number(since?.expired) - Number((await lakehouse.query(rows, project))[0]?.n);
  if (lacking <= 0) return;
  throw tooEarly(
    subject,
    `${count(lacking, "row")} that only the archive had at ${shortTime(time)} have left it since, and the history cannot show them.`,
    "Give a later time. Delta's time travel may still reach that version of the archive.",
  );
}

/** A history begins with a snapshot, and says nothing of the time before the end of that. */
async function requireReach(project: Project, subject: Subject, state: ArchiveState, time: string): Promise<void> {
  const { table, timestampType } = state.definition;
  const { history, event } = subject;
  const first = sql`coalesce(max(CASE WHEN ${event.xid} = 0 THEN ${event.timestamp} END), min(${event.timestamp}))`;
  const [row] = await (await project.lakehouse()).query(
    sql`SELECT ${asText(first, timestampType)} AS at FROM ${history}`,
    project,
  );
  const refuse = (message: string, hint: string) => tooEarly(subject, message, hint);
  const name = displayName(state.history);
  if (!row?.at)
    throw refuse(`${name} is empty, so it reaches no earlier time.`, "Leave out --as-of for the rows as they are.");
  const earliest = shortTime(parseTime(row.at, "The history's first time"));
  if (time < parseTime(earliest, "")) {
    throw refuse(
      `The history does not reach back to ${shortTime(time)}. The earliest time that it does is ${earliest}.`,
      `Give --as-of ${earliest} or later. Delta's time travel may still reach an older version of the archive.`,
    );
  }
  // An erasure records no value, so a row that had been deleted before it cannot be told from an erased one.
  const erasedAt = state.erasure?.cursor && fullTime(state.erasure.at);
  if (erasedAt && time < erasedAt) {
    throw refuse(
      `Rows were erased at ${shortTime(erasedAt)}, and no earlier time can be shown without them.`,
      `Give --as-of ${shortTime(erasedAt)} or later.`,
    );
  }
  if (await isErasureOwed(project, subject, state)) {
    throw refuse(
      `${name} has erased rows, and has yet to hear of their deletes.`,
      `Run this again once the feed has caught up. If it has, \`${command(project, "sync resnapshot", table)}\` starts a history that has none.`,
    );
  }
}

/** The last run before any that applied an event from after `time`. That goes by the feed's clock alone. */
async function readMoment(project: Project, state: ArchiveState, time: string) {
  const { table, generation, timestampType } = state.definition;
  const { ledger, log } = booksOf(project, table);
  const isLater = sql`${cast(sql`newest_at`, timestampType)} > ${typed(timestampType === "TIMESTAMP" ? time : time.slice(0, -1), timestampType)}`;
  const ofEarlier = (column: Sql) =>
    cast(sql`max(CASE WHEN NOT coalesce(${isLater}, FALSE) THEN ${column} END)`, "STRING");
  const statement = sql`
    SELECT ${ofEarlier(sql`run`)} AS run, ${ofEarlier(sql`reached`)} AS reached,
      max(CASE WHEN logged_at <= ${typed(time, "TIMESTAMP")} THEN run END) AS ended, min(CASE WHEN ${isLater} THEN coalesce(entry, 1) END) AS entry
    FROM (
      SELECT run, reached, newest_at, logged_at, ledger_entry AS entry FROM ${log} WHERE outcome = 'done' AND generation = ${literal(generation)}
      UNION ALL
      SELECT run, reached, newest_at, logged_at, entry FROM ${ledger} WHERE fact = 'state' AND generation = ${literal(generation)}
    ) AS runs
  `;
  const [row] = await (await project.lakehouse()).query(statement, project);
  return {
    run: Number(row?.run ?? 0),
    ended: Number(row?.ended ?? 0),
    base: BigInt(state.base),
    mark: BigInt(state.base) + BigInt(row?.reached ?? BEGINNING),
    entry: Number(row?.entry ?? state.entry),
  };
}
