import { z } from "zod";
import { type Checked, claimSchema } from "../archive/claims.ts";
import { outputsOf } from "../archive/definition.ts";
import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import { lsnValue, type Source } from "../lakets/catalog.ts";
import type { Clearance } from "../lakets/gate.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { count, sameName } from "../text.ts";
import { total } from "../total.ts";
import { inOrder } from "../values/spans.ts";
import { type Dropped, recoverCommands } from "../verify/flow.ts";
import { describeRanges } from "./care.ts";

const proofSchema = claimSchema.extend({
  /** The archive that was checked. */
  archive: z.string(),
  /** A WAL position from before the check. Whatever the shadow loses of the chunk after it, the table has not lost. */
  lsn: z.string(),
});

/** What a chunk was cleared with. */
export type Proof = z.infer<typeof proofSchema>;

export const archiveName = ({ config }: Project, table: string) =>
  displayName(outputsOf(config.lakehouse, table).archive);

/** Undefined also where it speaks of another archive. */
export function proofOf(project: Project, table: string, clearance: Clearance | undefined): Proof | undefined {
  const proof = proofSchema.safeParse(clearance?.proof).data;
  return proof && sameName(proof.archive, archiveName(project, table)) ? proof : undefined;
}

/** The way on where dropped chunks have lost rows that no check can restore. */
export async function lossHint(
  project: Project,
  state: ArchiveState,
  ranges: readonly Dropped[],
  since: Parameters<typeof recoverCommands>[3],
) {
  const { table } = state.definition;
  const runs = await recoverCommands(project, state, ranges, since);
  const back = runs.length > 0 ? runs : [command(project, "refresh", table, "--full")];
  return [
    "If the shadow was pruned, or the archive edited, this brings back the rows that the history still has:",
    ...back,
    command(project, "maintain", table),
    `If the rows were meant to go, or cannot be had back, \`${command(project, "maintain", table, "--accept")}\` seals what is left.`,
  ].join("\n");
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
