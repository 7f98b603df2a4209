import { z } from "zod";
import { definitionSchema } from "./definition.ts";
import { feederSchema } from "./feeder.ts";

// What a `deployed` entry of the log records, as JSON.

const rangeSchema = z.object({ from: z.string(), to: z.string() });

const sealingSchema = z.object({
  /** Oldest first, and without overlap. */
  ranges: z.array(rangeSchema.extend({ run: z.int() })),
  /** The `sealed` entries up to this one no longer count. */
  voidUntil: z.int().optional(),
  /** Some of that time has no seal with a count and a checksum. */
  hasGaps: z.boolean().optional(),
  /** The part of `ranges` that has left the archive for good, and the part of that whose rows may have yet to go. */
  expired: z.array(rangeSchema).optional(),
  expiring: z.array(rangeSchema).optional(),
  /** Outside `ranges`, until they are sealed again. */
  restored: z.array(rangeSchema.extend({ cursor: z.string(), generation: z.int() })).optional(),
});

export type Sealing = z.infer<typeof sealingSchema>;

const erasureSchema = z.object({
  /** When the last erasure changed the table, in ISO 8601. */
  at: z.string(),
  /** The generation that it did so in, and how many of its lists are those of erasures. */
  generation: z.int(),
  lists: z.int(),
  /** A WAL position just before its last deletes from the shadow. */
  lsn: z.string().optional(),
});

export type Erasure = z.infer<typeof erasureSchema>;

export const deploymentSchema = z.object({
  definition: definitionSchema,
  history: z.object({ catalog: z.string(), schema: z.string(), name: z.string() }),
  feeder: feederSchema.optional(),
  sealing: sealingSchema.optional(),
  erasure: erasureSchema.optional(),
  expireAfter: z.string().optional(),
});
