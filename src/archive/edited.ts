import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, id, literal, qualified, type Sql, sql, typeName } from "../sql/fragment.ts";
import { asText } from "../sql/functions.ts";
import { withSteps } from "../sql/query.ts";
import { isColumnType, widens } from "../sql/types.ts";
import { sameName } from "../text.ts";
import { isoTime } from "../time.ts";
import { anyRow } from "./any-row.ts";
import { booksOf, outputsOf } from "./definition.ts";
import { record } from "./ledger.ts";
import type { ArchiveState } from "./state.ts";
import { archiveShapeStep } from "./statements/shape.ts";
import { OWN, subjectOf } from "./statements/subject.ts";
import { EDITED } from "./statements/survey.ts";
import { UNCHANGED } from "./stops.ts";
import { alterUnder } from "./writer.ts";

const archiveOf = ({ config }: Project, { definition }: ArchiveState) =>
  outputsOf(config.lakehouse, definition.table).archive;

const VERSIONS_SEARCHED = 1000;

/** The statement that puts the archive back as the last refresh left it. Undefined without time travel. */
async function findUndo(project: Project, state: ArchiveState): Promise<Sql | undefined> {
  const lakehouse = await project.lakehouse();
  const archive = archiveOf(project, state);
  const { ledger, log } = booksOf(project, state.definition.table);
  const [book, entry] = state.logged > 0 ? [log, state.logged] : [ledger, state.entry];
  const [last] = await lakehouse.query(
    sql`SELECT ${asText(sql`logged_at`, "TIMESTAMP")} AS at FROM ${book} WHERE entry = ${literal(entry)}`,
    project,
  );
  const loggedAt = new Date(isoTime(String(last?.at)));
  const versions = await lakehouse.versions(archive, VERSIONS_SEARCHED);
  const left = versions.find(({ committedAt }) => committedAt <= loggedAt);
  if (!left || left === versions[0]) return undefined;
  return sql`RESTORE TABLE ${qualified(archive)} TO VERSION AS OF ${literal(left.version)}`;
}

/** A sentence with that statement, or nothing. */
export async function undoAdvice(project: Project, state: ArchiveState): Promise<string> {
  const undo = (await findUndo(project, state))?.render((await project.lakehouse()).dialect);
  return undo ? `To undo the change, which also brings back what only the archive had, run:\n${undo};\n` : "";
}

/** The statements that give the archive its columns back, and whether the history can then fill them without loss. */
async function planColumns(project: Project, state: ArchiveState): Promise<{ statements: Sql[]; lossless: boolean }> {
  const lakehouse = await project.lakehouse();
  const { columns, retired, generation } = state.definition;
  const archive = archiveOf(project, state);
  const found = await lakehouse.columns(archive);
  const alter = (clause: Sql) => sql`ALTER TABLE ${qualified(archive)} ${clause}`;
  const statements: Sql[] = [];
  let lossless = true;
  let lackedSince = Infinity;
  for (const { name, type, since } of [...columns, ...retired]) {
    const twin = found.find((column) => sameName(column.name, name));
    if (twin?.type === type) continue;
    if (twin && isColumnType(twin.type) && widens(twin.type, type)) {
      statements.push(alter(sql`ALTER COLUMN ${id(name)} TYPE ${typeName(type)}`));
      continue;
    }
    if (twin) statements.push(alter(sql`RENAME COLUMN ${id(name)} TO ${id(`${name}__edited`)}`));
    statements.push(alter(sql`ADD COLUMN ${id(name)} ${typeName(type)}`));
    // A row that is filled again is a new row, without the values of retired columns.
    lossless &&= !twin && retired.length === 0;
    lackedSince = Math.min(lackedSince, since);
  }
  if (!lossless || lackedSince === Infinity) return { statements, lossless };
  const isOnlyHere = sql`coalesce(${OWN.generation} BETWEEN ${literal(lackedSince)} AND ${literal(generation - 1)}, TRUE)`;
  return { statements, lossless: !(await anyRow(project, qualified(archive), isOnlyHere)) };
}

/** The error for an archive that lacks rows or columns. */
export async function archiveChanged(project: Project, state: ArchiveState, cause: string): Promise<ColdtierError> {
  const { table } = state.definition;
  const { dialect } = await project.lakehouse();
  const { statements, lossless } = await planColumns(project, state);
  const full = `\`${command(project, "refresh", table, "--full")}\``;
  const refill = lossless
    ? `To put back what the history holds, run ${full}.`
    : [
        "Only the archive had some of those values. If they cannot be had back, go on without them:",
        ...statements.map((statement) => `${statement.render(dialect)};`),
        `and then run ${full}.`,
      ].join("\n");
  const hint = `${await undoAdvice(project, state)}${refill}`;
  return new ColdtierError({ code: "ARCHIVE_CHANGED", kind: "check", table, message: `${cause} ${UNCHANGED}`, hint });
}

/** The one way back that loses least: statements to run, and then a refresh, which may have to be `full`. */
export async function planWayBack(
  project: Project,
  state: ArchiveState,
): Promise<{ statements: Sql[]; full: boolean }> {
  const undo = await findUndo(project, state);
  if (undo) return { statements: [undo], full: false };
  const { statements, lossless } = await planColumns(project, state);
  return { statements: lossless ? [] : statements, full: true };
}

/** Gives the archive its columns back, if that loses nothing. The ledger goes first, so that the next run fills them. */
export async function mendColumns(project: Project, state: ArchiveState): Promise<boolean> {
  const { statements, lossless } = await planColumns(project, state);
  if (!lossless) return false;
  if (statements.length === 0) return true;
  const recorded = await record(project, { ...state, recomputes: true });
  for (const statement of statements) await alterUnder(project, recorded, statement);
  return true;
}

/** A statement's error, or a better one if the cause is that the archive is gone. */
export async function orArchiveGone(project: Project, state: ArchiveState, error: unknown): Promise<unknown> {
  if (!hasCode(error, "LAKEHOUSE_NOT_FOUND")) return error;
  const { table } = state.definition;
  const archive = archiveOf(project, state);
  const names = await (await project.lakehouse()).list(project.config.lakehouse.outputSchema);
  if (names?.some((name) => sameName(name, archive.name))) return error;
  return new ColdtierError({
    code: "ARCHIVE_MISSING",
    kind: "check",
    table,
    message: `${displayName(archive)} is gone.`,
    hint: `Bring it back with UNDROP TABLE. Failing that, \`${command(project, "deploy-views", table)}\` fills it again, if it was never migrated or sealed.`,
  });
}

/** Fails if the archive is gone or has the wrong columns, unless a migration is changing them. */
export async function checkArchive(project: Project, state: ArchiveState): Promise<void> {
  if (state.isMigrating) return;
  const check = archiveShapeStep(subjectOf(project.config.lakehouse, state.definition));
  try {
    const [row] = await (await project.lakehouse()).query(
      withSteps([check], sql`SELECT lacking FROM archive_shape`),
      project,
    );
    if (row?.lacking)
      throw await archiveChanged(project, state, `${EDITED}: its column ${row.lacking} is gone or has another type.`);
  } catch (error) {
    throw await orArchiveGone(project, state, error);
  }
}
