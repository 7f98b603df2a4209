import { outputsOf } from "../archive/definition.ts";
import { deploymentSchema } from "../archive/deployment.ts";
import { hasLostErasures } from "../archive/erasure.ts";
import type { ArchiveState } from "../archive/state.ts";
import { asOfQuery } from "../archive/statements/as-of.ts";
import { knownBasis } from "../archive/statements/basis.ts";
import { CHANGES_STATE } from "../archive/statements/log.ts";
import { rangesText } from "../archive/statements/sealed.ts";
import { subjectOf } from "../archive/statements/subject.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, literal, qualified, type Sql, sql } from "../sql/fragment.ts";
import { asText, cast, typed } from "../sql/functions.ts";
import { step, withSteps } from "../sql/query.ts";
import { describeRange, parseTime, shortTime } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { inside, without } from "../values/spans.ts";

/** A query for the rows of a range as `<table>_all` had them at an ISO time. `archive` is a version of the archive. */
export async function rowsAsOf(
  project: Project,
  state: ArchiveState,
  { time, archive, asked }: { time: string; archive: Sql; asked: OpenRange },
  warn: (message: string) => void,
): Promise<(range: OpenRange) => Sql> {
  const { definition, history } = state;
  const { generation } = definition;
  const version = (await (await project.lakehouse()).versions(history, 1))[0]?.version;
  await requireReach(project, state, time);

  const { run, firstRun, sealing } = await readMoment(project, state, time);
  const { expired = [], restored: restoredNow = [] } = state.sealing ?? {};
  const restoredThen = (sealing?.restored ?? []).filter((each) => each.generation === generation);
  const since = without(
    restoredNow.filter((each) => each.generation === generation),
    restoredThen,
  );
  // A restore has made kept deletes count, so what only the archive had then is taken from it.
  const restored = without([...restoredThen, ...without(since, sealing?.ranges ?? [])], expired);
  const [changeable] = inside(since, [asked]);
  if (changeable)
    warn(
      `${describeRange(changeable)} has been restored since. A row that only the archive had then, and that has been changed since, is missing.`,
    );

  const subject = {
    ...subjectOf(project.config.lakehouse, definition, { table: history, version }),
    archive,
    givenRanges: rangesText({ ranges: sealing?.ranges ?? [], expired, restored }, generation),
  };
  return (range) => asOfQuery(subject, knownBasis(state.entry), { time, run, firstRun, restored }, range);
}

/** A history begins with a snapshot, and says nothing of the time before the end of that. */
async function requireReach(project: Project, state: ArchiveState, time: string): Promise<void> {
  const { table, timestampType } = state.definition;
  const { history, event } = subjectOf(project.config.lakehouse, state.definition, { table: state.history });
  const first = sql`coalesce(max(CASE WHEN ${event.xid} = 0 THEN ${event.timestamp} END), min(${event.timestamp}))`;
  const [row] = await (await project.lakehouse()).query(
    sql`SELECT ${asText(first, timestampType)} AS at FROM ${history}`,
    project,
  );
  const refuse = (message: string, hint: string) =>
    new ColdtierError({ code: "AS_OF_TOO_EARLY", kind: "check", table, message, hint });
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
  if (await hasLostErasures(project, state)) {
    throw refuse(
      `${name} has events of erased rows, and the refresh log has lost which they are.`,
      `No earlier time can be shown without them. \`${command(project, "sync resnapshot", table)}\` starts a history that has none.`,
    );
  }
}

/** The log's last word before it applied an event from after `time`. That goes by the feed's clock alone. */
async function readMoment(project: Project, { definition }: ArchiveState, time: string) {
  const log = qualified(outputsOf(project.config.lakehouse, definition.table).log);
  const type = definition.timestampType;
  const isPresent = sql`generation = ${literal(definition.generation)}`;
  const isLater = sql`CASE WHEN ${isPresent} THEN ${cast(sql`newest_at`, type)} END > ${typed(type === "TIMESTAMP" ? time : time.slice(0, -1), type)}`;
  const statement = withSteps(
    [
      step(sql`states`, sql`SELECT * FROM ${log} WHERE ${CHANGES_STATE}`),
      step(
        sql`ends`,
        sql`SELECT min(CASE WHEN ${isLater} THEN entry END) AS first_later, min(CASE WHEN ${isPresent} THEN run END) AS first_run FROM states`,
      ),
    ],
    sql`
      SELECT max(run) AS run, max(first_run) AS first_run, max_by(deployment, CASE WHEN deployment IS NOT NULL THEN entry END) AS deployment
      FROM states CROSS JOIN ends
      WHERE coalesce(entry < first_later, TRUE)
    `,
  );
  const [row] = await (await project.lakehouse()).query(statement, project);
  const sealing = row?.deployment ? deploymentSchema.parse(JSON.parse(row.deployment)).sealing : undefined;
  return { run: Number(row?.run ?? 0), firstRun: Number(row?.first_run ?? 0), sealing };
}
