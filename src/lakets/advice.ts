import { command, type Place } from "../command.ts";

/** The commands that give a table a new shadow and a new history, and keep its archive. */
export function restartSyncAdvice(place: Place, table: string, ...disableFlags: "--force"[]): string {
  return [
    command(place, "sync disable", table, ...disableFlags),
    command(place, "sync enable", table),
    "# Once the feed has started a new history:",
    command(place, "deploy-views", table),
    command(place, "verify", table, "--repair"),
  ].join("\n");
}
