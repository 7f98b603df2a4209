import { id, join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { tryCast, typed } from "../../sql/functions.ts";
import { all, step } from "../../sql/query.ts";
import { revisionOf } from "../definition.ts";
import type { Basis } from "./basis.ts";
import { columnTypesOf } from "./continuity.ts";
import { guardSteps } from "./guard.ts";
import { keepCounts, keepsLost } from "./kept.ts";
import { CHANGES_STATE, partOf } from "./log.ts";
import { SEAL_COUNTS, sealsLost } from "./sealed.ts";
import { beginningOf, type Guard, OWN, type Subject } from "./subject.ts";
import { EVERY_TRANSACTION } from "./survey.ts";
import { type Bound, isPastBound } from "./waiting.ts";

/**
 * The one-row relation `outlook`: whether a refresh now would go ahead (`_coldtier_goes`), and whether the guard would
 * then object (`_coldtier_objects`). It goes after `feedStep`, `keptSteps` and `sealedSteps`.
 */
export function outlookSteps(subject: Subject, basis: Basis, guard: Guard, bound: Bound | undefined): Sql[] {
  const { history, archive, log, event, definition } = subject;
  const types = columnTypesOf(subject);
  const logged = sql`(SELECT ${tryCast(sql`origin`, definition.timestampType)} FROM head LIMIT 1)`;
  const origin = bound ? typed(bound.origin, definition.timestampType) : sql`coalesce(${logged}, ${event.timestamp})`;
  const lostKeep = keepsLost(
    { revision: sql`revision`, keeps: sql`keeps` },
    keepCounts(
      (which) =>
        sql`(SELECT count_if(${which}) FROM ${log} WHERE ${CHANGES_STATE} AND generation = ${literal(definition.generation)})`,
    ),
  );
  const overLog = (figure: Sql) => sql`(SELECT ${figure} FROM ${log})`;
  const firstEvent = sql`
    SELECT ${types.found}
    FROM ${history}
    WHERE ${event.timestamp} = ${origin}
    LIMIT 1
  `;
  return [
    ...arrivalSteps(subject, bound),
    ...guardedSteps(subject, basis, guard, bound),
    step(
      sql`outlook`,
      sql`
        SELECT
          objection IS NOT NULL AS _coldtier_objects,
          coalesce(
            ${all(
              sql`outcome <> 'migrating' AND ${partOf(sql`revision`, "definition")} = ${literal(revisionOf(definition))}`,
              sql`surplus >= 0 AND unreadable = 0`,
              // The log has been rolled back, or a whole run has come between its reading and the archive's.
              sql`coalesce((SELECT max(${OWN.run}) FROM ${archive}), 0) <= run`,
              sql`
                (
                  ${firstEvent}
                ) = ${types.expected}
              `,
              basis.rules.keeps ? sql`NOT (${lostKeep})` : sql`NOT keeps`,
              basis.rules.seals
                ? sql`NOT (${sealsLost(sql`revision`, { found: overLog(SEAL_COUNTS.found), listed: overLog(SEAL_COUNTS.listed) })})`
                : sql`${partOf(sql`revision`, "seals")} = ''`,
            )},
            FALSE
          ) AS _coldtier_goes
        FROM guard LEFT JOIN arrival ON TRUE
      `,
    ),
  ];
}

/** The relation `arrival`: the log's last state, if it has one, and the events that have yet to pass the guard. */
function arrivalSteps(subject: Subject, bound: Bound | undefined): Sql[] {
  const { history, log, event, positionType } = subject;
  return [
    step(
      sql`head`,
      sql`
        SELECT run, outcome, revision, keeps, origin, events_seen, ${tryCast(sql`read_to`, positionType)} AS read_to
        FROM ${log}
        WHERE ${CHANGES_STATE}
        ORDER BY entry DESC LIMIT 1
      `,
    ),
    step(
      sql`arrived`,
      sql`
        SELECT
          count(*) AS events,
          count_if(${event.removes}) AS removes,
          count(CASE WHEN ${event.xid} IS NOT NULL AND (${event.adds} OR ${event.removes}) THEN NULL ELSE 1 END) AS unreadable,
          min(${event.xid}) AS first_xid,
          max(${event.xid}) AS last_xid,
          min(${event.lsn}) AS first_lsn
        FROM feed
        WHERE ${all(isPastBound(subject, bound), sql`${event.position} > (SELECT read_to FROM head LIMIT 1)`)}
      `,
    ),
    step(
      sql`arrival`,
      sql`
        SELECT *, total - events - events_seen AS surplus
        FROM arrived CROSS JOIN head CROSS JOIN (SELECT count(*) AS total FROM ${history}) AS whole
      `,
    ),
  ];
}

/**
 * The refresh's own guard. Its bounds come with each event, from a join that is empty unless a delete is waiting. The
 * events behind the view's bound are read only if a waiting transaction may have begun there.
 */
function guardedSteps(subject: Subject, logged: Basis, guard: Guard, bound: Bound | undefined): Sql[] {
  const { event, positionType, definition } = subject;
  const widest = { ...EVERY_TRANSACTION, guard_from: beginningOf(definition) };
  const unlessLate = (name: keyof typeof widest, value: Sql) =>
    sql`CASE WHEN surplus > 0 THEN ${typed(widest[name], name === "guard_from" ? positionType : "BIGINT")} ELSE ${value} END AS ${carrier(name)}`;
  const withBounds = (...conditions: Sql[]) =>
    sql`SELECT /*+ BROADCAST(guarding) */ * FROM feed CROSS JOIN guarding WHERE ${join(conditions, " AND ")}`;
  const basis: Basis = {
    ...logged,
    value(column) {
      if (column === "late") return sql`(SELECT surplus > 0 FROM arrival LIMIT 1)`;
      return column === "read_to" ? event.position : carrier(column);
    },
  };
  const isPast = isPastBound(subject, bound);
  return [
    step(
      sql`guarding`,
      sql`
        SELECT
          ${unlessLate("guard_from", sql`read_to`)},
          ${unlessLate("first_xid", sql`first_xid`)},
          ${unlessLate("last_xid", sql`last_xid`)},
          ${unlessLate("first_lsn", sql`first_lsn`)}
        FROM arrival
        WHERE surplus > 0 OR surplus = 0 AND removes > 0
      `,
    ),
    step(
      sql`feed_to_guard`,
      join(
        [
          withBounds(bound ? isPast : sql`TRUE`),
          bound
            ? withBounds(sql`NOT ${isPast}`, sql`${carrier("first_xid")} <= ${typed(bound.xid, "BIGINT")}`)
            : nothing,
        ],
        "\nUNION ALL\n",
      ),
    ),
    ...guardSteps({ ...subject, history: sql`feed_to_guard` }, basis, guard),
  ];
}

const carrier = (column: string) => id(`_coldtier_${column}`);
