import { takeCensus } from "../../archive/claims.ts";
import { readFlows, recoverCommands, withDrops } from "../../archive/flow.ts";
import { wantsGate } from "../../config/config.ts";
import { roughly } from "../../duration.ts";
import { clearanceOf, endedPartitions, isCleared } from "../../lakets/gate.ts";
import { isManaged } from "../../lakets/retention.ts";
import { pg, quoteText } from "../../sql/postgres.ts";
import { count } from "../../text.ts";
import { describeRange, type Range, secondsSince, shortTime } from "../../time.ts";
import { total } from "../../total.ts";
import { isBounded, overlaps, without } from "../../values/spans.ts";
import type { Check } from "./check.ts";
import { GRACE_SECONDS } from "./dropping.ts";
import { comment, lines } from "./steps.ts";

export const gateMissing: Check = ({ project, source, gate, suggest }) => {
  if (!source || gate?.works || !wantsGate(project.config, source) || !(gate || source.synced)) return undefined;
  return {
    code: "GATE_MISSING",
    severity: "error",
    message: gate ? "The gate's triggers on LakeTS' catalog have been dropped or disabled." : "It has no gate yet.",
    consequence: "Retention drops chunks whether or not the archive has their rows.",
    fix: suggest("maintain"),
  };
};

/** A chunk that differs needs a person by the time that it is due. Any other gets two days more to clear by itself. */
export const gateShut: Check = ({ source, chunks, gate, suggest }) => {
  if (!source || !gate) return undefined;
  const policy = source.retention?.enabled ? source.retention.seconds : Infinity;
  const shut = endedPartitions(chunks, new Date())
    .filter((partition) => partition.record && !isCleared(gate, partition))
    .flatMap((partition) => {
      const own = clearanceOf(gate, partition);
      const obstacle = own?.partition === partition.oid || !own?.partition ? own?.obstacle : undefined;
      const overdue = secondsSince(partition.to) - policy;
      // A late partition is past its retention from the start.
      const waited = own ? secondsSince(obstacle?.until ?? own.since) : isManaged(partition) ? Infinity : 0;
      const isUrgent = obstacle?.differs ? overdue >= 0 : Math.min(overdue, waited) > GRACE_SECONDS;
      return isUrgent || obstacle?.differs ? [{ ...partition, obstacle, overdue, isUrgent }] : [];
    });
  const first = shut.find(({ isUrgent }) => isUrgent) ?? shut[0];
  if (!first) return undefined;

  const due =
    first.overdue >= 0
      ? `, due ${roughly(first.overdue)} ago`
      : Number.isFinite(policy)
        ? `, due in ${roughly(-first.overdue)}`
        : "";
  const others = shut.length > 1 ? ` and ${count(shut.length - 1, "other chunk")}` : "";
  const bounds = ["--from", shortTime(first.from), "--to", shortTime(first.to)];
  let mending = first.obstacle
    ? ["# This says how the tiers differ, and how to mend that:", suggest("verify", ...bounds)]
    : [];
  if (first.obstacle?.rollup) mending = [pg`SELECT lakets.refresh_rollup(${quoteText(first.obstacle.rollup)});`];
  return {
    code: "GATE_SHUT",
    severity: first.isUrgent ? "error" : "warning",
    message: `The gate holds ${describeRange(first)}${due}${others ? `,${others}` : ""}. ${first.obstacle?.reason ?? "No pass of maintain has cleared it."}`,
    consequence: "No row is lost, and the table keeps growing until the chunk is cleared.",
    fix: lines(
      mending,
      suggest("maintain"),
      first.obstacle?.differs
        ? comment(`If the archive is right to have rows that the table lacks: ${suggest("maintain", "--accept")}`)
        : [],
    ),
  };
};

/** Deletes from the shadow, in a chunk that was dropped before them and has no seal. */
export const unsealedPrune: Check = async (patient) => {
  const { project, mirrored, state, backlog, chunks, gate, suggest } = patient;
  if (!mirrored || !state?.definition.time || !backlog || backlog.changed) return undefined;
  const dropped = chunks.filter((chunk) => chunk.state === "dropped").filter(isBounded);
  const unsealed = without(dropped, state.sealing?.ranges ?? []);
  if (unsealed.length === 0 || (await patient.standing()).is === "estranged") return undefined;

  const ranges = await withDrops(project, mirrored, unsealed);
  const flows = await readFlows(project, state, ranges);
  const pruned = ranges.flatMap((range, index) => (flows[index]?.purged ? [{ ...range, ...flows[index] }] : []));
  const census = await takeCensus(project, state.definition, pruned);
  const lost = pruned.filter(({ net, purged }, index) => Number(census[index]?.rows) < net + purged);
  const pending = pruned.filter((range) => range.unapplied > 0 && !lost.includes(range));
  const [first] = [...lost, ...pending];
  if (!first) return undefined;

  // A chunk that was cleared is sealed, and if need be recovered, by its clearance.
  const isVouched = (range: Range) => gate?.clearances.some(({ proof }) => proof && overlaps(proof as Range, range));
  const doubtful = lost.filter((range) => !isVouched(range));
  return {
    code: "UNSEALED_PRUNE",
    severity: "warning",
    message: `Someone has deleted ${count(
      total([...lost, ...pending], ({ purged }) => purged),
      "row",
    )} from the shadow, in ${count(lost.length + pending.length, "dropped chunk")} without a seal (the first: ${describeRange(first)}).`,
    consequence:
      lost.length > 0
        ? "The archive has followed. The history has those rows until it is overwritten."
        : "Unless the guard objects, the next refresh takes them out of the archive.",
    fix: lines(
      "# Unless the rows were meant to go:",
      pending.every(isVouched) ? [] : suggest("refresh", "--keep-removed"),
      doubtful.length > 0 ? await recoverCommands(project, state, doubtful, "their drops") : [],
      suggest("maintain"),
    ),
  };
};
