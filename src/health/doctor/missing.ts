import type { ArchiveState } from "../../archive/state.ts";
import { eventColumns } from "../../history/system-columns.ts";
import type { Mirrored } from "../../lakets/mirror.ts";
import { writtenChunks } from "../../lakets/retention.ts";
import { qualified, sql } from "../../sql/fragment.ts";
import { cast } from "../../sql/functions.ts";
import { pg } from "../../sql/postgres.ts";
import type { Column } from "../../sql/types.ts";
import { count } from "../../text.ts";
import { describeRange } from "../../time.ts";
import { inRange, type OpenRange, segmentNumber } from "../../values/ranges.ts";
import { covers, joined } from "../../values/spans.ts";
import { cutInto, within } from "../../verify/postgres-side.ts";
import { type Segment, segmentsOf } from "../../verify/segments.ts";
import { countLate } from "../timeline.ts";
import type { Check, Patient } from "./check.ts";
import { comment, lines, newSnapshot } from "./steps.ts";

/** Dropped chunks that had rows, of which the archive has none. One that never had a row is no fault. */
export const missingChunks: Check = async (patient) => {
  const { mirrored, state, backlog, chunks, suggest } = patient;
  const time = state?.definition.columns.find(({ name }) => name === state.definition.time);
  if (!mirrored?.shadow.isAligned || !state || !time || !backlog || backlog.changed) return undefined;
  const sealed = joined(state.sealing?.ranges ?? []);
  const isSealed = (range: OpenRange) => sealed.some((each) => covers(each, range));
  if (
    chunks.every((chunk) => chunk.state === "hot" || isSealed(chunk)) ||
    (await patient.standing()).is === "estranged"
  )
    return undefined;
  const segments = segmentsOf(chunks, {});
  const archived = await patient.archived();
  const bare = [...segments.keys()].filter((index) => {
    const { isChunk, partition, from, to } = segments[index] as Segment;
    return isChunk && !partition && from && to && !archived.has(index) && !isSealed({ from, to });
  });
  if (bare.length === 0) return undefined;

  const { inShadow, written } = await readTraces(patient, mirrored, segments, bare);
  if (inShadow.length + written.length === 0) return undefined;
  const net = await readHistory(patient, state, time, segments, bare);
  const finding = (parts: readonly number[], evidence: string, consequence: string, fix: string) => {
    const oldest = describeRange(segments[Math.min(...parts)] as Segment);
    const message = `The archive has no row of ${count(new Set(parts).size, "dropped chunk")} (the oldest: ${oldest}), though ${evidence}.`;
    return { code: "CHUNK_MISSING", severity: "error", message, consequence, fix } as const;
  };

  const inHistory = [...inShadow, ...written.map(({ part }) => part)].filter((part) => Number(net.get(part)) > 0);
  if (inHistory.length > 0) {
    const consequence = "They are lost if the history is overwritten and the shadow no longer has them.";
    return finding(inHistory, "the history has some", consequence, suggest("refresh", "--full"));
  }
  if (inShadow.length > 0) {
    const fix = lines("-- If the feed is behind, let it catch up. If not:", newSnapshot(patient));
    return finding(inShadow, "the shadow has some", "The shadow is their only copy: keep sync on.", fix);
  }
  // Where the history has events and they leave no row, the rows were deleted.
  const lost = written.filter(({ part }) => !net.has(part));
  if (lost.length === 0) return undefined;
  return finding(
    lost.map(({ part }) => part),
    "LakeTS recorded writes there",
    "Neither the shadow nor the history has those rows. Unless they had all been deleted, only a backup has them.",
    lines(
      comment(
        "Insert the rows again from a backup or an earlier branch. If there is nothing to get back, this ends the alarm:",
        "--",
      ),
      pg`UPDATE lakets._chunk_metadata SET last_write_lsn = NULL, row_count = NULL WHERE id IN (${lost.map(({ id }) => id)});`,
    ),
  );
};

const spanOf = (segments: readonly Segment[], parts: readonly number[]) => ({
  from: segments[parts[0] as number]?.from ?? null,
  to: segments[parts.at(-1) as number]?.to ?? null,
});

/** What Postgres knows of the rows of these segments. Late rows may still be on their way, and do not count. */
async function readTraces(patient: Patient, source: Mirrored, segments: readonly Segment[], parts: number[]) {
  const lateRows = await countLate(patient.project, patient);
  const wanted = new Set(parts);
  const { part, edges } = cutInto(source, segments);
  // A record's middle, since the bounds of a zoneless chunk can lie some hours off.
  const middle = pg`width_bucket(range_start + (range_end - range_start) / 2, $2::timestamptz[])`;
  return patient.inPostgres(async (connection) => {
    const counts = await connection.query<{ part: number; rows: number }>(
      pg`
      SELECT ${part} AS part, count(*)::float8 AS rows FROM ${source.shadow.relation}
      WHERE ${within(source, spanOf(segments, parts))} GROUP BY 1`,
      [edges],
    );
    const written = await connection.query<{ id: number; part: number }>(writtenChunks(middle), [source.id, edges]);
    return {
      inShadow: counts
        .filter(({ part, rows }) => wanted.has(part) && rows > (lateRows.get(part) ?? 0))
        .map(({ part }) => part),
      written: written.filter(({ part }) => wanted.has(part) && !lateRows.has(part)),
    };
  });
}

/** By segment: inserts less deletes. One without events is absent. */
async function readHistory(
  { project }: Patient,
  state: ArchiveState,
  time: Column,
  segments: Segment[],
  parts: number[],
) {
  const event = eventColumns(state.definition.system);
  const statement = sql`
    SELECT ${cast(segmentNumber(time, segments), "INT")} AS part, sum(${event.sign}) AS net
    FROM ${qualified(state.history)}
    WHERE ${inRange(time, spanOf(segments, parts))}
    GROUP BY 1
  `;
  const rows = await (await project.lakehouse()).query(statement, project);
  return new Map(rows.map(({ part, net }) => [Number(part), Number(net)]));
}
