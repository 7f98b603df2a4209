import { literal, type Sql, sql } from "../sql/fragment.ts";
import { asText, cast, ordinal, typed } from "../sql/functions.ts";
import { step, withSteps } from "../sql/query.ts";
import type { Attempt } from "./run.ts";
import { literally, type Plan, spanOf } from "./statements/plan.ts";

/** A slice has about a twenty-fifth of a first load's events, within these limits. Each costs a few seconds of its own. */
export const SLICES = { wanted: 25, fewestEvents: 1_000_000, mostEvents: 50_000_000 };

/** How finely the positions are counted to balance the slices. */
const STEPS = 10_000n;

/** The runs that a plan is carried out in: several, over ranges of position, for a large first load, and else itself. */
export async function slicesOf({ project, subject, plan }: Attempt): Promise<Plan[]> {
  const events = Number(plan.events_read);
  const size = Math.min(Math.max(Math.ceil(events / SLICES.wanted), SLICES.fewestEvents), SLICES.mostEvents);
  const before = Number(plan.events_seen) - events;
  // Readers of the archive would see any other run half done. A load that was cut short is known by its size.
  if (events <= size || events <= before) return [plan];

  const { history, event, axis, positionType, definition } = subject;
  const { isNew, isRead } = spanOf(subject, literally(plan));
  const at = ordinal(event.position, positionType);
  const place = axis?.column ?? sql`0`;
  const steps = step(
    sql`steps`,
    sql`
      SELECT max(${at}) AS last_at, count(*) AS events, max(${event.timestamp}) AS newest, min(${place}) AS low, max(${place}) AS high
      FROM ${history} CROSS JOIN (SELECT min(${at}) AS _coldtier_first FROM ${history}) AS start
      WHERE ${isNew} AND ${isRead}
      GROUP BY floor((${at} - _coldtier_first) / ((${typed(plan.read_to, "BIGINT")} - _coldtier_first + 1) / ${literal(STEPS)}))
    `,
  );
  const end = (value: Sql) => asText(value, axis?.type ?? "BIGINT");
  const statement = withSteps(
    [steps],
    sql`
      SELECT
        ${cast(sql`max(last_at)`, "STRING")} AS read_to, ${cast(sql`sum(events)`, "STRING")} AS events_read, ${cast(sql`max(so_far) + ${literal(before)}`, "STRING")} AS events_seen,
        ${asText(sql`max(newest)`, definition.timestampType)} AS newest_at, ${end(sql`min(low)`)} || '/' || ${end(sql`max(high)`)} AS windows
      FROM (SELECT *, sum(events) OVER (ORDER BY last_at) AS so_far FROM steps) AS counted
      GROUP BY floor((so_far - events) / ${literal(size)})
      ORDER BY max(last_at)
    `,
  );
  const cuts = await (await project.lakehouse()).query(statement, project);
  // The counts are off after a run that left no entry, or if an event has come behind the survey.
  if (cuts.at(-1)?.events_seen !== plan.events_seen) return [plan];
  return cuts.map((cut, index) => {
    const from = cuts[index - 1]?.read_to ?? plan.applied_to;
    return { ...plan, ...cut, read_from: from, applied_to: from };
  });
}
