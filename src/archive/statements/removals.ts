import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, same } from "../../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { eventSteps } from "./events.ts";
import { type Guarding, isHot, isOld, removingSteps } from "./guard.ts";
import { inKeptTransaction, isDelete, isOffset, itemPart, keptSteps, listed, SAME_TRANSACTION_LSNS } from "./kept.ts";
import { countsOf, signOf, versionSteps } from "./keyed.ts";
import { sealedSteps } from "./sealed.ts";
import { OWN, type Subject } from "./subject.ts";

/** Which removals a keep is about. */
export interface Choice {
  /** The transactions that the guard would look at next, or all that delete. */
  transactions?: "pending" | "all" | undefined;
  /** Also those that these runs let through. */
  runs?: readonly number[] | undefined;
  /** Only of rows that the archive still has: from the present history, or from any. */
  held?: "present" | "any" | undefined;
  guard: Guarding;
  /** A row's hash, where Postgres is to be asked about those in `guard.hot`. */
  rowHash?: Sql | undefined;
}

/**
 * The relation `judged`: the deletes of the chosen transactions, each with a `verdict` of `offset`, `keep`, `spare`, or
 * `ask` where that depends on whether the ChronoTable still has the row.
 */
function judgedSteps(subject: Subject, basis: Basis, choice: Choice): Sql[] {
  const { history, event, alias, positionType, key } = subject;
  const { transactions, runs = [], held, guard, rowHash } = choice;
  const readTo = basis.value("read_to", positionType);
  const [offset, replaced, copy, extra] = [alias("offset"), alias("replaced"), alias("copy"), alias("extra")];
  const fromItems = (items: Sql, upTo: Sql) =>
    sql`SELECT ${itemPart(1)} AS xid, ${itemPart(2)} AS lsn, ${upTo} AS up_to FROM ${items}`;
  const chosen = [
    transactions === "pending" ? fromItems(sql`removing`, readTo) : nothing,
    transactions === "all"
      ? sql`SELECT ${event.xid} AS xid, min(coalesce(${event.lsn}, 0)) AS lsn, ${readTo} AS up_to FROM ${history} WHERE ${isDelete(subject)} GROUP BY 1`
      : nothing,
    runs.length > 0
      ? fromItems(
          sql`(${listed(subject, sql`removing`, sql`run IN (${join(runs.map(literal))})`)}) AS items`,
          cast(sql`read_to`, positionType),
        )
      : nothing,
  ];
  // Whatever else it inserts, a transaction cannot have updated the rows of a dropped chunk.
  const isCold = guard.hot ? sql`NOT ${isHot(subject, guard.hot)}` : isOld(subject, guard);
  // Where Postgres cannot say that a row is back in the shadow, the history does.
  const mayReturn = !key && !rowHash && !held;

  return [
    ...keptSteps(subject, basis),
    ...sealedSteps(subject, basis),
    ...(transactions === "pending" ? removingSteps(subject, basis, isCold) : []),
    step(sql`chosen`, join(chosen, "\nUNION ALL\n")),
    step(
      sql`own`,
      sql`
        SELECT
          e.*,
          ${isOffset(subject)} AS ${offset},
          ${key ? sql`bool_or(${event.adds}) OVER (PARTITION BY ${wrapped(key)}, ${event.xid})` : sql`FALSE`} AS ${replaced},
          row_number() OVER (PARTITION BY ${wrapped(subject.columns)}, ${event.change} ORDER BY ${event.place} DESC) AS ${copy}
        FROM ${history} AS e
        SEMI JOIN chosen AS c
          ON c.xid = e.${event.xid} AND e.${event.position} <= c.up_to
          AND coalesce(e.${event.lsn}, 0) > c.lsn - ${SAME_TRANSACTION_LSNS}
        ${basis.rules.keeps ? sql`WHERE NOT ${inKeptTransaction(subject)}` : nothing}
      `,
    ),
    ...(held ? extraSteps(subject, basis, held) : []),
    ...(mayReturn ? [returnedStep(subject, readTo)] : []),
    step(
      sql`judged`,
      sql`
        SELECT
          e.${event.xid} AS xid,
          coalesce(e.${event.lsn}, 0) AS lsn,
          e.${event.place} AS place,
          e.${event.position} AS position,
          e.${alias("hash")} AS row_hash,
          CASE
            WHEN ${offset} THEN 'offset'
            WHEN ${replaced} THEN 'spare'
            ${!held ? nothing : sql`WHEN ${copy} > coalesce(${extra}, 0) THEN 'spare'`}
            ${mayReturn ? sql`WHEN ${copy} <= ${alias("returned")} THEN 'spare'` : nothing}
            WHEN ${alias("hot")} THEN 'ask'
            ELSE 'keep'
          END AS verdict
        FROM (
          SELECT *, ${rowHash ?? sql`0`} AS ${alias("hash")}, ${rowHash ? isHot(subject, guard.hot) : sql`FALSE`} AS ${alias("hot")}
          FROM own
          WHERE ${isDelete(subject)}
        ) AS e
        ${!held ? nothing : sql`LEFT JOIN extras AS x ON ${equalsEvent(subject, sql`x`)}`}
        ${mayReturn ? sql`LEFT JOIN returned AS r ON ${equalsEvent(subject, sql`r`)}` : nothing}
      `,
      sql`-- Under a key, a row that its transaction replaces is updated, and would come back when its successor goes.`,
    ),
  ];
}

const equalsEvent = ({ columns }: Subject, other: Sql) =>
  all(...columns.map((column) => same(sql`${other}.${column}`, sql`e.${column}`)));

/** The relation `returned`: how many copies of each deleted row other transactions have put back since, as a backfill does. */
function returnedStep(subject: Subject, readTo: Sql): Sql {
  const { history, event, alias } = subject;
  const [columns, since] = [wrapped(subject.columns), alias("since")];
  const ofEvent = wrapped(subject.columns.map((column) => sql`e.${column}`));
  return step(
    sql`returned`,
    sql`
      SELECT ${ofEvent}, sum(${signOf(subject)}) AS ${alias("returned")}
      FROM ${history} AS e
      JOIN (SELECT ${columns}, min(${event.position}) AS ${since} FROM own WHERE ${isDelete(subject)} GROUP BY ${columns}) AS d
        ON ${equalsEvent(subject, sql`d`)} AND ${event.position} > ${since}
      ANTI JOIN chosen AS c ON c.xid = e.${event.xid}
      WHERE ${event.position} <= ${readTo}
      GROUP BY ${ofEvent}
    `,
  );
}

/** The relation `extras`: the archived rows, with how many of their last deletes the archive has not applied. */
function extraSteps(subject: Subject, basis: Basis, from: Choice["held"]): Sql[] {
  const { history, archive, event, alias, positionType, key } = subject;
  const columns = wrapped(subject.columns);
  const [sign, held] = [alias("sign"), alias("held")];
  const counts = countsOf(subject);
  // A key forgives a delete that was delivered twice, so it may take more than one to bring a row back.
  const extra = key ? sql`CASE WHEN sum(${sign}) = 0 THEN 2147483647 END` : sql`sum(${held}) - sum(${sign})`;
  return [
    ...eventSteps(
      subject,
      basis,
      sql`SELECT * FROM ${history} WHERE ${event.position} <= ${basis.value("read_to", positionType)}`,
    ),
    ...(key ? versionSteps(subject, key, sql`events`) : []),
    step(
      sql`extras`,
      sql`
        SELECT ${columns}, ${extra} AS ${alias("extra")}
        FROM (
          SELECT ${columns}, ${counts.sign} AS ${sign}, 0 AS ${held} FROM ${counts.from}
          UNION ALL
          SELECT ${columns}, 0, 1 FROM ${archive} WHERE ${OWN.generation} >= ${literal(from === "any" ? 1 : subject.definition.generation)}
        ) AS both_sides
        GROUP BY ${columns}
        HAVING sum(${held}) > 0
      `,
    ),
  ];
}

const text = (value: Sql) => cast(value, "STRING");
const MAY_BE_KEPT = sql`verdict IN ('keep', 'ask')`;

/** One row for each transaction that may have a row to keep. */
export function transactionsQuery(subject: Subject, basis: Basis, choice: Choice): Sql {
  return withSteps(
    judgedSteps(subject, basis, choice),
    sql`
      SELECT
        ${text(sql`xid`)} AS xid,
        ${text(sql`min(lsn)`)} AS low,
        ${text(sql`max(lsn)`)} AS high,
        ${text(sql`count_if(verdict = 'keep')`)} AS kept,
        ${text(sql`count_if(verdict IN ('ask', 'spare'))`)} AS doubtful,
        ${text(sql`min(position) <= ${basis.value("applied_to", subject.positionType)}`)} AS applied
      FROM judged
      GROUP BY xid
      HAVING bool_or(${MAY_BE_KEPT})
    `,
  );
}

/**
 * One share of those transactions' deletes that are not kept outright, oldest first. Equal rows are in one share.
 * `ties` is how many deletes have the same place: without `_sort_by`, several may.
 */
export function doubtfulQuery(subject: Subject, basis: Basis, choice: Choice, share: number, shares: number): Sql {
  const number = sql`CASE WHEN verdict = 'ask' THEN row_hash ELSE abs(coalesce(place, 0)) END`;
  return withSteps(
    judgedSteps(subject, basis, choice),
    sql`
      SELECT ${text(sql`xid`)} AS xid, ${text(sql`place`)} AS place, ${text(sql`row_hash`)} AS row_hash, verdict, ${text(sql`ties`)} AS ties
      FROM (SELECT *, count(*) OVER (PARTITION BY xid, place) AS ties FROM judged) AS deletes
      WHERE verdict IN ('ask', 'spare') AND ${number} % ${literal(shares)} = ${literal(share)}
        AND xid IN (SELECT xid FROM judged WHERE ${MAY_BE_KEPT})
      ORDER BY deletes.place
    `,
  );
}
