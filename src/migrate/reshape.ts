import { z } from "zod";
import type { ArchiveState } from "../archive/state.ts";
import { sameName } from "../text.ts";

const move = z.object({ from: z.string(), to: z.string() });

const reshapeSchema = z.object({
  /** In the ledger: in an order in which each finds its new name free. */
  renames: z.array(move),
  /** Renames that close a cycle. A finished swap looks like one not begun, so the ledger says when these are due. */
  closing: z.array(move).optional(),
  /** Copies into the NULLs of `to`, in the rows of generations from `since` and before `until`. */
  fills: z.array(move.extend({ since: z.int().optional(), until: z.int().optional() })),
  /** Renames that were taken for a drop and an add at `generation`. The `emptied` columns go afterwards. */
  rejoin: z.object({ generation: z.int(), moves: z.array(move), emptied: z.array(z.string()) }).optional(),
});

/** What a migration does to the archive that its definition does not show. Each part may be run again. */
export type Reshape = z.infer<typeof reshapeSchema>;
export type Rejoin = NonNullable<Reshape["rejoin"]>;

export const NO_RESHAPE: Reshape = { renames: [], fills: [] };

/** Orders renames that are meant to happen at once. */
export function inSequence(renames: Reshape["renames"]): Pick<Reshape, "renames" | "closing"> {
  const first: Reshape["renames"] = [];
  const closing: Reshape["renames"] = [];
  let [rest, into] = [[...renames], first];
  for (let [any] = rest; any; [any] = rest) {
    const free = rest.find(({ to }) => !rest.some(({ from }) => sameName(from, to)));
    rest = rest.filter((each) => each !== (free ?? any));
    if (free) into.push(free);
    else {
      const aside = `_coldtier_moving_${first.length}`;
      first.push({ from: any.from, to: aside });
      rest.push({ from: aside, to: any.to });
      into = closing;
    }
  }
  return { renames: first, closing };
}

/** What is left to do of a migration that was cut short. */
export const reshapeIn = ({ reshape }: ArchiveState): Reshape =>
  reshape ? reshapeSchema.parse(JSON.parse(reshape)) : NO_RESHAPE;
