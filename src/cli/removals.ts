import type { Command } from "commander";
import type { Removals } from "../archive/run.ts";

export interface RemovalFlags {
  allowRemovals?: boolean;
  keepRemoved?: boolean;
}

/** The guard's two ways on, which `refresh` and `deploy-views` share. */
export function addRemovalFlags(command: Command): Command {
  return command
    .option("--allow-removals", "apply the removals that the guard objects to")
    .option("--keep-removed", "keep, for good, the rows that pending transactions remove");
}

export function removalsOf({ allowRemovals, keepRemoved }: RemovalFlags): Removals | undefined {
  if (allowRemovals) return keepRemoved ? "both" : "allow";
  return keepRemoved ? "keep" : undefined;
}
