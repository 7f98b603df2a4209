import { id, join, literal, type Sql, sql, word } from "../../sql/fragment.ts";
import { cast, raise } from "../../sql/functions.ts";
import { step, wrapped } from "../../sql/query.ts";
import { sidesOf } from "./sides.ts";
import { OWN, type Subject } from "./subject.ts";

// Rows are equal in the columns that both have. A row's `form` is the generation from which on it has every column.
// An insert that takes over a row of an older form gets that row's id, so the row keeps its retired columns.

const { run, row, generation } = OWN;

/** How many forms a job or a view provides for among rows that are equal in the oldest columns. */
export const FORMS_AT_ONCE = 2;
export const TOO_MANY_FORMS =
  "Equal rows from before three different changes of columns meet an insert. The archive is unchanged. Only the CLI or a pass can apply it. (BEYOND_THE_JOB)";

/** Pairs the inserts of `sides` with held and sealed rows, in so many `turns`. The newest form goes first, and of that the latest row, so an import goes last. Ends in `paired`. */
export function pairingSteps(subject: Subject, turns: number): Sql[] {
  const { alias, inheritance, definition, columns } = subject;
  const [kind, order, held, mirrored] = [alias("kind"), alias("order"), alias("held"), alias("mirrored")];
  const [form, turn, role, slot, heir] = ["form", "turn", "role", "slot", "heir"].map(alias) as [
    Sql,
    Sql,
    Sql,
    Sql,
    Sql,
  ];
  const adopts = alias("adopts");
  const newest = Math.max(...definition.columns.map(({ since }) => since));
  const starts = [...new Set([newest, ...inheritance.map(({ from }) => from)])];
  const oldest = Math.min(...starts);
  const always = definition.columns.filter(({ since }) => since <= oldest).map(({ name }) => id(name));
  const later = definition.columns.filter(({ since }) => since > oldest);
  const equal = wrapped([
    ...always,
    ...later.map(({ name, since }) => sql`CASE WHEN ${turn} >= ${literal(since)} THEN ${id(name)} END`),
  ]);
  const isInsert = sql`${kind} = 'new' AND ${row} IS NULL`;
  const yields = sql`(${heir} AND ${role} = 'old')`;
  const ofOld = (column: Sql) =>
    sql`max(CASE WHEN ${role} = 'old' THEN ${column} END) OVER (PARTITION BY ${equal}, ${slot})`;
  const named = (stage: string, number: number) => word(`${stage}_${number}`);

  const turnSteps = (number: number) => [
    step(
      named("queued", number),
      sql`
        SELECT *, row_number() OVER (PARTITION BY ${equal}, ${role} ORDER BY ${kind}, ${order}, ${run} DESC NULLS LAST, ${row} DESC, ${wrapped(columns)}) AS ${slot}
        FROM (
          SELECT *, CASE WHEN ${form} = ${turn} THEN 'old' WHEN ${isInsert} THEN 'new' END AS ${role}
          FROM (SELECT *, max(${form}) OVER (PARTITION BY ${wrapped(always)}) AS ${turn} FROM ${named("unpaired", number)}) AS turns
        ) AS roles
      `,
    ),
    step(
      named("unpaired", number + 1),
      sql`
        SELECT
          ${wrapped(columns)}, ${generation}, ${order}, ${mirrored},
          CASE WHEN ${heir} THEN ${alias("old_run")} ELSE ${run} END AS ${run},
          CASE WHEN ${heir} THEN ${alias("old_row")} ELSE ${row} END AS ${row},
          CASE WHEN ${yields} THEN 'other' WHEN ${heir} AND ${alias("old_kind")} = 'sealed' THEN 'sealed' ELSE ${kind} END AS ${kind},
          CASE WHEN ${yields} THEN 0 WHEN ${heir} THEN greatest(${held}, 0) ELSE ${held} END AS ${held},
          ${heir} AND NOT ${yields} OR ${adopts} AS ${adopts},
          CASE WHEN ${form} < ${turn} THEN ${form} END AS ${form}
        FROM (
          SELECT
            *,
            ${role} IS NOT NULL AND count(${role}) OVER (PARTITION BY ${equal}, ${slot}) = 2 AS ${heir},
            ${join(
              [run, row, kind].map(
                (column, index) => sql`${ofOld(column)} AS ${alias(`old_${["run", "row", "kind"][index]}`)}`,
              ),
              ",\n",
            )}
          FROM ${named("queued", number)}
        ) AS pairs
      `,
    ),
  ];
  const forms = starts.map((start) => sql`WHEN ${generation} >= ${literal(start)} THEN ${literal(start)}`);
  const mayBeTaken = sql`${kind} = 'held' OR ${kind} = 'sealed' AND ${generation} < ${literal(newest)}`;
  const isLeft = sql`bool_or(${form} IS NOT NULL) OVER (PARTITION BY ${wrapped(always)})`;
  return [
    step(
      sql`unpaired_0`,
      sql`
        SELECT *, FALSE AS ${adopts}, CASE WHEN ${mayBeTaken} THEN CASE
          ${join(forms, "\n")}
        END END AS ${form}
        FROM ${sidesOf(subject)}
      `,
    ),
    ...Array.from({ length: Math.min(turns, starts.length) }, (_, number) => turnSteps(number)).flat(),
    step(
      sql`paired`,
      turns >= starts.length
        ? sql`SELECT * FROM ${named("unpaired", starts.length)}`
        : sql`
          SELECT * FROM (SELECT *, ${isLeft} AS ${turn} FROM ${named("unpaired", turns)}) AS left_over
          WHERE CASE WHEN ${turn} AND ${isInsert} THEN ${cast(raise(literal(TOO_MANY_FORMS)), "BOOLEAN")} ELSE TRUE END
        `,
    ),
  ];
}

/** Whether an archived row that an insert may take over can lack a column. */
export const hasOlderForms = ({ inheritance, columns }: Subject) =>
  inheritance.some(({ names }) => names.length < columns.length);
