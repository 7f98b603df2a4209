import { id, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step, wrapped } from "../../sql/query.ts";
import { type Inheritance, OWN, type Subject } from "./subject.ts";

const { generation, run, row, offered } = OWN;

/** Columns that the input may have: the ids for new rows, and the mark of sealed ones. */
type Extras = Record<"number" | "sealed", Sql | undefined>;

/**
 * Steps that let the history take over inherited rows, from the relation `input`, and the name of the last of them.
 * Rows with the most columns in common go first, as an insert that equals one of them may equal an older row too.
 */
export function takeoverSteps(subject: Subject, input: Sql, extras: Extras): { steps: Sql[]; output: Sql } {
  const steps: Sql[] = [];
  let output = input;
  for (const level of subject.inheritance) {
    steps.push(...levelSteps(subject, level, output, extras));
    output = nameOf(level, "settled");
  }
  return { steps, output };
}

const nameOf = ({ from }: Inheritance, stage: string) => id(`${stage}_${from}`);

/**
 * A row that is taken over and still wanted is adopted in place, and so keeps its retired columns: its new form has the
 * action `adopt`, and its old one `yield`. A row that is left over is `recount`ed: it notes how many inserts have been
 * spent, so that a repeat takes no second twin. A sealed row is never removed, and is adopted in place of any equal row
 * that would be added.
 */
function levelSteps({ columns, alias }: Subject, level: Inheritance, input: Sql, { number, sealed }: Extras): Sql[] {
  const [action, offers, taken] = [alias("action"), alias("offers"), alias("taken")];
  const [inserts, takes] = [alias("inserts"), alias("takes")];
  const [role, slot, paired] = [alias("role"), alias("slot"), alias("paired")];
  const [heirRun, heirRow] = [alias("old_run"), alias("old_row")];
  const common = wrapped(level.common);
  const inLevel = sql`${generation} BETWEEN ${literal(level.from)} AND ${literal(level.to)}`;
  const isTaken = level.key
    ? sql`sum(${offers}) OVER (PARTITION BY ${wrapped(level.key)}) > 0`
    : sql`
      row_number() OVER (PARTITION BY ${common}, ${inLevel} ORDER BY ${run}, ${row})
        <= sum(${offers} - ${taken}) OVER (PARTITION BY ${common}) - ${offered}
    `;
  const pair = sql`(PARTITION BY ${common}, ${slot})`;
  const adopts = sql`${role} = 'new' AND ${paired}`;

  const isOld = sealed ? sql`${takes} OR ${inLevel} AND ${sealed}` : takes;
  const isSpent = sealed ? sql`${role} = 'old' AND (${paired} OR NOT ${sealed})` : takes;
  return [
    step(
      nameOf(level, "offered"),
      sql`
        SELECT
          *,
          sum(${offers}) OVER (PARTITION BY ${common}) AS ${inserts},
          ${inLevel} AND ${isTaken} AS ${takes}
        FROM ${input}
      `,
      level.key
        ? sql`-- The history takes over an inherited row by changing the count of any row with its key.`
        : sql`-- Each insert takes over one inherited row that is equal in the columns common to both.`,
    ),
    step(
      nameOf(level, "queued"),
      sql`
        SELECT *, row_number() OVER (PARTITION BY ${common}, ${role} ORDER BY ${run}, ${row}, ${wrapped(columns)}) AS ${slot}
        FROM (
          SELECT *, CASE WHEN ${isOld} THEN 'old' WHEN ${action} = 'add' THEN 'new' END AS ${role}
          FROM ${nameOf(level, "offered")}
        ) AS roles
      `,
    ),
    step(
      nameOf(level, "paired"),
      sql`
        SELECT
          *,
          count(${role}) OVER ${pair} = 2 AS ${paired},
          max(CASE WHEN ${role} = 'old' THEN ${run} END) OVER ${pair} AS ${heirRun},
          max(CASE WHEN ${role} = 'old' THEN ${row} END) OVER ${pair} AS ${heirRow}
        FROM ${nameOf(level, "queued")}
      `,
    ),
    step(
      nameOf(level, "settled"),
      sql`
        SELECT
          ${wrapped([...columns, generation, number ?? nothing, offers, sealed ?? nothing])},
          CASE WHEN ${adopts} THEN ${heirRun} ELSE ${run} END AS ${run},
          CASE WHEN ${adopts} THEN ${heirRow} ELSE ${row} END AS ${row},
          CASE WHEN ${inLevel} THEN ${inserts} ELSE ${offered} END AS ${offered},
          CASE WHEN ${takes} THEN 1 ELSE ${taken} END AS ${taken},
          CASE
            WHEN ${adopts} THEN 'adopt'
            WHEN ${isSpent} THEN CASE WHEN ${paired} THEN 'yield' ELSE 'remove' END
            WHEN ${inLevel} AND ${inserts} <> ${offered} THEN 'recount'
            ELSE ${action}
          END AS ${action}
        FROM ${nameOf(level, "paired")}
      `,
    ),
  ];
}
