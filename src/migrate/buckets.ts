import { findChangedBuckets, rewriteBuckets } from "../archive/buckets.ts";
import { timeColumnOf } from "../archive/definition.ts";
import { type ArchiveState, stateOf } from "../archive/state.ts";
import { subjectOf } from "../archive/statements/subject.ts";
import { findSource } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { id, sql } from "../sql/fragment.ts";
import { asText, cast } from "../sql/functions.ts";
import type { TableAt } from "../sql/query.ts";
import { sameName } from "../text.ts";
import { fullTime, isoTime, ORDINARY_TIMES } from "../time.ts";
import { inRange } from "../values/ranges.ts";
import { inside, joined } from "../values/spans.ts";

/**
 * Seals a RollUp's buckets that went cold before the next history `begins`. That history would take their rows over, and
 * then follow LakeTS as it shrinks them. `drained` is the present one, unless it is out of reach.
 */
export async function sealBeforeLeaving(
  project: Project,
  state: ArchiveState,
  drained: TableAt | undefined,
  begins: string | undefined,
): Promise<ArchiveState> {
  const { definition } = state;
  const time = timeColumnOf(definition);
  if (definition.kind !== "rollup" || !time) return state;
  const rollup = await inPostgres(project, (connection) => findSource(connection, definition.table));
  if (!rollup || !sameName(rollup.time ?? "", time.name)) return state;
  const found = await findChangedBuckets(project, rollup, state);
  const drops = found.drops.filter(({ at }) => !begins || at < fullTime(isoTime(begins)));
  if (drops.length === 0) return state;

  // Later buckets can come only from the next history.
  const { archive } = subjectOf(project.config.lakehouse, definition);
  const type = time.type === "TIMESTAMP" ? time.type : "TIMESTAMP_NTZ";
  const statement = sql`
    SELECT ${asText(cast(sql`max(${id(time.name)})`, type), type)} AS newest FROM ${archive} WHERE ${inRange(time, ORDINARY_TIMES)}
  `;
  const [{ newest } = {}] = await (await project.lakehouse()).query(statement, project);
  if (!newest) return state;
  const known = { from: ORDINARY_TIMES.from, to: fullTime(new Date(Date.parse(isoTime(newest)) + 1).toISOString()) };
  const cold = inside(inside(found.cold, joined(drops)), [known]);
  if (cold.length === 0) return state;
  await rewriteBuckets(project, state, { cold, whole: [], drops: drained ? drops : [] }, drained);
  return stateOf(project, definition);
}
