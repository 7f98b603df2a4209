import { z } from "zod";
import type { Problem } from "../errors.ts";
import { lsnValue, type Source } from "../lakets/catalog.ts";
import type { Project } from "../project.ts";
import { count, sameName } from "../text.ts";
import { describeRanges } from "../time.ts";
import { total } from "../total.ts";
import { inOrder } from "../values/spans.ts";
import { type Checked, claimSchema } from "./claims.ts";
import { archiveName } from "./properties.ts";
import { lossHint } from "./shortfalls.ts";
import type { ArchiveState } from "./state.ts";

const proofSchema = claimSchema.extend({
  /** The archive that was checked. */
  archive: z.string(),
  /** A WAL position from before the check. Whatever the shadow loses of the chunk after it, the table has not lost. */
  lsn: z.string(),
});

/** What a chunk was cleared with. */
export type Proof = z.infer<typeof proofSchema>;

/** Undefined also where it speaks of another archive. */
export function proofOf(
  project: Project,
  table: string,
  clearance: { proof?: unknown } | undefined,
): Proof | undefined {
  const proof = proofSchema.safeParse(clearance?.proof).data;
  return proof && sameName(proof.archive, archiveName(project, table)) ? proof : undefined;
}

export async function clearanceDiffers(
  project: Project,
  source: Source,
  state: ArchiveState,
  lacking: readonly Checked<Proof>[],
): Promise<Problem> {
  const claims = lacking.map(({ claim }) => claim);
  const [had, has] = [total(claims, ({ rows }) => rows), total(lacking, ({ rows }) => rows)];
  return {
    code: "CLEARANCE_DIFFERS",
    kind: "check",
    table: source.table,
    message: `Retention dropped ${describeRanges(claims)} when the archive had ${count(had, "row")} there, and now it has ${has === had ? "other values" : `${has.toLocaleString("en-US")} of them`}.`,
    hint: await lossHint(
      project,
      state,
      inOrder(claims),
      claims.map(({ lsn }) => lsnValue(lsn)).sort((a, b) => Number(a - b))[0] ?? 0n,
    ),
  };
}
