import { isDeepStrictEqual } from "node:util";
import { anyRow } from "../archive/any-row.ts";
import { isYoung } from "../archive/changed.ts";
import type { Conversion } from "../archive/conversions.ts";
import { conversionOf, earlierForms, mentionOf, originalOf, retypedColumns } from "../archive/conversions.ts";
import type { Definition } from "../archive/definition.ts";
import { findColumn } from "../archive/names.ts";
import type { ArchiveState } from "../archive/state.ts";
import { amendState, stateOf } from "../archive/state.ts";
import { convertedValue, filledValue, hasOnlyEarlier } from "../archive/statements/filled.ts";
import { subjectOf } from "../archive/statements/subject.ts";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import type { Dialect } from "../sql/dialect.ts";
import { sql } from "../sql/fragment.ts";
import { all } from "../sql/query.ts";
import { count } from "../text.ts";
import { tryConversion } from "./both-forms.ts";
import { castOf, formsToCast } from "./casts.ts";
import type { Reshape } from "./reshape.ts";
import { isUnwitnessed } from "./traces.ts";

// Finds what each retyped column is in the rows that only the archive has: what `converted` says, or else the cast.

type Retyped = Definition["columns"][number];

/** Checks the conversions that are due, and records the outcome. With `accepts`, a declared one may fail for some rows. */
export async function settleConversions(
  project: Project,
  state: ArchiveState,
  accepts: boolean,
): Promise<ArchiveState> {
  const { definition } = state;
  const { dialect } = await project.lakehouse();
  let conversions = state.conversions ?? [];
  for (const column of retypedColumns(definition)) {
    const recorded = conversionOf(definition, column);
    const declared = declaredFor(project, definition, column, dialect);
    // More rows in both forms may be on their way.
    const mayBeHasty = column.since === definition.generation && isYoung(state) && !recorded?.isAccepted;
    if (recorded?.by !== undefined && recorded.by === (declared ?? recorded.by) && !mayBeHasty) continue;
    const outcome = await judge(project, state, column, declared, accepts).catch((error) => {
      if (!hasCode(error, "LAKEHOUSE_FAILED", "LAKEHOUSE_NOT_FOUND")) throw error;
      return { objection: `${declared ? "`converted`" : "Their cast"} fails. ${error.message}` };
    });
    conversions = [...conversions.filter((each) => each !== recorded), { ...originalOf(column), ...outcome }];
  }
  const isSame = conversions.every((each) => state.conversions?.some((other) => isDeepStrictEqual(each, other)));
  if (isSame) return state;
  await amendState(project, definition, (now) => ({ ...now, conversions }));
  return stateOf(project, definition);
}

/** An earlier form that was itself added has its fill in the rows from before that. */
function declaredFor({ config }: Project, definition: Definition, column: Retyped, dialect: Dialect) {
  const declarations = Object.entries(config.tables.get(definition.table)?.converted ?? {});
  let [, text] = declarations.find(([name]) => findColumn(definition.columns, name) === column) ?? [];
  for (const earlier of earlierForms(definition, column).filter(({ fill }) => typeof fill === "string"))
    text = text?.replace(mentionOf(earlier.name), () => filledValue(earlier).render(dialect));
  return text;
}

async function judge(
  project: Project,
  { definition, traces }: ArchiveState,
  column: Retyped,
  declared: string | undefined,
  accepts: boolean,
): Promise<Omit<Conversion, "name" | "since">> {
  const lakehouse = await project.lakehouse();
  const { archive } = subjectOf(project.config.lakehouse, definition);
  const isNeeded = hasOnlyEarlier(definition, column);
  if (!declared && !(await anyRow(project, archive, isNeeded))) return { by: "NULL" };

  const forms = declared ? earlierForms(definition, column) : formsToCast(definition, column);
  const by = declared ?? castOf(definition, column).render(lakehouse.dialect);
  const what = declared ? "`converted`" : "A cast";

  // It must not fail in `_all` for a row that the check below does not meet.
  await lakehouse.query(sql`SELECT count(${convertedValue(definition, column, by)}) AS n FROM ${archive}`, project);
  let isAccepted = false;
  for (const earlier of forms) {
    const { rows, differing } = isUnwitnessed(traces, column.name)
      ? { rows: 0, differing: 0 }
      : await tryConversion(project, { definition, column, earlier, by, skipsNulls: Boolean(declared) });
    isAccepted ||= differing > 0 && differing < rows && accepts && Boolean(declared);
    if (differing > 0 && !isAccepted)
      return {
        objection: `${what} does not give the present value in ${count(differing, "row")} that the archive has in both forms.`,
      };
    if (
      rows === 0 &&
      !declared &&
      (await anyRow(project, archive, all(isNeeded, sql`${filledValue(earlier)} IS NOT NULL`)))
    )
      return { objection: "No row is there in both forms, so nothing shows whether a cast gives the present values." };
  }
  return { by, ...(isAccepted && { isAccepted }) };
}

/** A conversion that names a column which changes its name is checked again. */
export const withoutRenamed = (conversions: Conversion[] | undefined, { renames, rejoin }: Reshape) =>
  conversions?.filter(
    ({ by = "" }) => ![...renames, ...(rejoin?.moves ?? [])].some(({ from }) => mentionOf(from).test(by)),
  );
