import { dirname, resolve } from "node:path";
import { argument, command, type Place } from "../command.ts";

/** Jobs are deployed for a whole target, so these commands name no table. */
export const deployCommand = (place: Place) => `\`${command(place, "deploy-jobs", undefined)}\``;

export const bundleCommands = (place: Place) =>
  `\`${command(place, "generate", undefined)}\` and ${bundleDeployCommand(place)}`;

/** Databricks' CLI takes the same target and profile, and finds the bundle by the folder that it runs in. */
export function bundleDeployCommand({ config: { target }, opened }: Place): string {
  const flags = [target ? ["--target", target] : [], opened?.profile ? ["--profile", opened.profile] : []].flat();
  const deploy = ["databricks bundle deploy", ...flags.map(argument)].join(" ");
  const folder = resolve(dirname(opened?.config ?? "."));
  return `\`${folder === process.cwd() ? deploy : `(cd ${argument(folder)} && ${deploy})`}\``;
}

/** A command in backticks, or one that ends its line: the verb, its words, and a table's name after `--`. */
const SUGGESTED =
  /(?<=`)coldtier ([a-z-]+)([^`]*?)( -- [^`]*)?(?=`)|(?<=^ *|^ *#.*: )coldtier ([a-z-]+)(.*?)( -- .*)?$/gm;

/** Completes the commands in what a job printed. It cannot know this run's --config and --profile. */
export function completeCommands(place: Place, text: string): string {
  return text.replace(SUGGESTED, (_, ...groups: (string | undefined)[]) => {
    const [verb = "", words = "", name = ""] = groups.slice(groups[0] ? 0 : 3);
    const target = words.includes(" --target ") ? undefined : place.config.target;
    return command({ ...place, config: { target } }, verb + words, undefined) + name;
  });
}
