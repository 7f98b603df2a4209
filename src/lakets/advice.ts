import { command, type Place } from "../command.ts";
import { deployOnceFed } from "../history/feed-advice.ts";

/** The commands that give a table a new shadow and a new history, and keep its archive. */
export function restartSyncAdvice(place: Place, table: string, ...disableFlags: "--force"[]): string {
  return [
    command(place, "sync disable", table, ...disableFlags),
    command(place, "sync enable", table),
    deployOnceFed(place, table),
    command(place, "verify", table, "--repair"),
  ].join("\n");
}
