import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { count } from "../text.ts";
import { describeRange, type Range, shortTime } from "../time.ts";
import { total } from "../total.ts";
import type { OpenRange } from "../values/ranges.ts";
import { isBounded, joined } from "../values/spans.ts";
import type { Compared, ComparedSegment } from "./compare.ts";
import { FAULTS, type Fault } from "./judge.ts";
import { removalsOf } from "./loss.ts";
import { within } from "./postgres-side.ts";
import { isMendable, repairCommands } from "./repair.ts";
import { truncatedRows } from "./truncated.ts";

/** What is wrong and what mends it; undefined if the tiers agree. `repairing` is set where a repair was asked for. */
export async function mismatch(project: Project, compared: Compared, repairing = false): Promise<Problem | undefined> {
  const { segments, source } = compared;
  const rowsWith = (fault: Fault) => total(segments, ({ counts }) => counts[fault]);
  const found = (Object.keys(FAULTS) as Fault[]).filter((fault) => rowsWith(fault) > 0);
  if (found.length === 0) return undefined;
  const differ = `The tiers differ: ${found.map((fault) => `${count(rowsWith(fault), "row")} ${FAULTS[fault]}`).join("; ")}.`;
  const problem = { code: "TIERS_DIFFER", kind: "check", table: source.table, message: differ } as const;

  const other = compared.standing.problem;
  if (other) return { ...problem, message: `${differ} ${other.message}`, hint: other.hint };
  const lost = segments.filter((segment) => segment.lost);
  if (lost.length === 0) return { ...problem, hint: remedies(project, compared, rowsWith).join("\n") };

  const range = describeRange({ from: lost[0]?.segment.from ?? null, to: lost.at(-1)?.segment.to ?? null });
  const preview = repairCommands(project, compared, (segment) => segment.lost, "--allow-removals", "--dry-run");
  return {
    ...problem,
    code: repairing ? "REMOVALS" : problem.code,
    message: `${differ} Postgres has lost ${count(total(lost, removalsOf), "row")} in ${count(lost.length, "chunk")} (${range}). They stay where they are.`,
    hint: [
      await puttingBack(project, compared, lost),
      ...remedies(project, compared, rowsWith),
      repairing
        ? `If the lost rows were deleted on purpose, this shows the plan that removes their last copies:\n${preview}`
        : 'If the lost rows were deleted on purpose, see "A loss in Postgres" in docs/verifying.md.',
    ].join("\n"),
  };
}

/** Where late rows have lost their keys to sealed ones. */
export const outrankedIn = ({ segments, state }: Compared) =>
  segments.filter(({ segment, counts }) => state.definition.key && segment.isSealed && counts["archive-differs"]);

function remedies(project: Project, compared: Compared, rowsWith: (fault: Fault) => number): string[] {
  const { segments, source, state } = compared;
  const run = (verb: string, ...flags: string[]) => `\`${command(project, verb, source.table, ...flags)}\``;
  const underKey = total(segments, (segment) => segment.underKey);
  const advice: string[] = [];
  // In a late partition, the old form of a row looks like a row from before the drop. Only a person can tell.
  if (segments.some(({ segment, underKey }) => segment.late && underKey > 0)) {
    advice.push(
      `If a late row was updated while the mirror was off, the archive is right: delete its old form, shown above, from ${source.shadow.relation}. Otherwise:`,
    );
  }
  if (underKey > 0) {
    advice.push(
      `The key (${state.definition.key?.join(", ")}) is not unique, and the archive has one row for each of its values. ` +
        `Remove \`key\` from this table's settings, and then run ${run("deploy-views")}.`,
    );
  }
  const outranked = outrankedIn(compared);
  if (outranked.length > 0) {
    const commands = joined(outranked.map(({ segment }) => segment).filter(isBounded)).map((range) =>
      restoring(project, compared, range),
    );
    advice.push(
      "Late rows have the keys of sealed rows, and other values. The archive has the sealed ones. If those are right, delete the late rows. " +
        `If the late rows are right, this puts them in their place:\n${commands.join("\n")}`,
    );
  }
  if (rowsWith("archive-differs") > underKey + total(outranked, ({ counts }) => counts["archive-differs"])) {
    advice.push(`A repair cannot mend an archive that differs from its history. Run ${run("refresh", "--full")}.`);
  }
  if (rowsWith("not-delivered") + rowsWith("surplus-in-history") > 0) {
    advice.push(
      `A repair cannot mend a history. If ${run("doctor")} finds the feed well, have it write a new snapshot with ${run("sync resnapshot")}.`,
    );
  }
  if (segments.some(({ isTruncated }) => isTruncated)) advice.push(String(truncatedRows(project, source.table).hint));
  else if (segments.some(isMendable))
    advice.push(`Mend the rows that differ from the table:\n${repairCommands(project, compared, isMendable)}`);
  return advice;
}

const restoring = (project: Project, { source }: Compared, { from, to }: Range) =>
  command(project, "restore", source.table, "--from", shortTime(from), "--to", shortTime(to));

/** No row can be put back while writes fail. */
function registryFirst(project: Project, { source }: Compared): string | undefined {
  if (source.time === source.registeredTime) return undefined;
  return `LakeTS' registry has the time column's old name, which fails writes. Take the advice of \`${command(project, "doctor", source.table)}\`, and run this again for the way to put the rows back.`;
}

const TABLE_PARTS = pg`
  SELECT ARRAY(SELECT quote_ident(attname) FROM pg_attribute
      WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum) AS columns,
    ARRAY(SELECT quote_ident(tgname) FROM pg_trigger
      WHERE tgrelid = $1::oid AND tgname IN ('trg_lakets_sync', 'trg_lakets_lvc') AND tgenabled <> 'D') AS triggers`;

const RESTORABLE = ["not-in-table", "stale-inherited", "unapplied", "undelivered", "unchecked"];

/** The way on that loses nothing. */
async function puttingBack(project: Project, compared: Compared, lost: ComparedSegment[]) {
  const { source, segments, standing } = compared;
  const inShadow = ({ lost, counts }: ComparedSegment) => lost && counts["not-in-table"];
  // A restore takes a ChronoTable's bounded chunks, and only where the shadow has all that the table does.
  const ranges = lost.map(({ segment }) => segment).filter(isBounded);
  const isRestorable =
    source.kind === "chronotable" &&
    standing.is === "feeder" &&
    ranges.length === lost.length &&
    lost.every(({ counts }) => Object.keys(counts).every((verdict) => RESTORABLE.includes(verdict)));
  const first = registryFirst(project, compared);
  if (isRestorable && !first) {
    const commands = joined(ranges).map((range) => restoring(project, compared, range));
    return ["This puts them back from the archive, beside any new rows:", ...commands].join("\n");
  }
  if (!lost.some(inShadow)) {
    return (
      "The archive is their only copy. Leave them there, or insert them into the table again, from the archive or " +
      "a backup: each insert takes over its archived copy."
    );
  }
  if (first) return first;
  const [parts] = await inPostgres(project, (connection) =>
    connection.query<{ columns: Pg[]; triggers: Pg[] }>(TABLE_PARTS, [source.oid]),
  );
  const runs: OpenRange[] = [];
  for (const { segment } of segments.filter(inShadow)) {
    const last = runs.at(-1);
    if (last && last.to === segment.from) Object.assign(last, { to: segment.to, holdsNulls: segment.holdsNulls });
    else runs.push({ ...segment });
  }
  const columns = parts?.columns ?? [];
  const rowsOf = (relation: Pg, run: OpenRange) => pg`SELECT ${columns} FROM ${relation} WHERE ${within(source, run)}`;
  const triggers = (verb: Pg) =>
    parts?.triggers.map((name) => pg`ALTER TABLE ${source.relation} ${verb} TRIGGER ${name};`) ?? [];
  const insert = (run: OpenRange) => [
    pg`INSERT INTO ${source.relation} (${columns}) OVERRIDING SYSTEM VALUE`,
    pg`  ${rowsOf(source.shadow.relation, run)}`,
    pg`  EXCEPT ALL ${rowsOf(source.relation, run)};`,
  ];
  return [
    "This puts back the rows that the shadow has, without mirroring them again. Writers wait for it.",
    ...[pg`BEGIN;`, ...triggers(pg`DISABLE`), ...runs.flatMap(insert), ...triggers(pg`ENABLE`), pg`COMMIT;`],
  ].join("\n");
}
