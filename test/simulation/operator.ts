import type { Problem } from "../../src/errors.ts";
import type { DoctorResult } from "../../src/index.ts";
import { demand } from "./excuses.ts";
import type { Site } from "./site.ts";
import { readArchive, readTable } from "./tiers.ts";

const SQL = String.raw`(?:BEGIN;$[\s\S]*?^COMMIT;|DO \$[\s\S]*?\$;|(?:SELECT|ALTER|GRANT|UPDATE|COMMENT|DROP|CREATE|INSERT|DELETE) [\s\S]*?;)$`;
const ON_ITS_OWN_LINE = new RegExp(`^(?:coldtier .+|${SQL})`, "gm");

const respelledIn = (line: string) => [...line.matchAll(/--respelled (\w+)/g)].map(([, name]) => name);

/** Someone who pastes what the tool says, in order, and knows only what people have done: a prune, a loss, a retype, a branch. */
export function createOperator(site: Site) {
  const { world, model, calendar, application, log } = site;

  /** Within the range that a command names, if it names one. */
  function wasLost(line = "") {
    const [from = "", to = "9"] = ["from", "to"].map((end) => new RegExp(`--${end} (\\S+)`).exec(line)?.[1]);
    return model
      .all()
      .some(({ place, time }) => place === "lost" && calendar.typed(time) >= from && calendar.typed(time) < to);
  }

  /** Whether the condition holds under which a command is offered. Every offer names the `retired` columns. */
  function fits(line: string, retired: string[]) {
    const offered = respelledIn(line).filter((name) => !retired.includes(name));
    const isRespelled = (name: string) => name === "tags" || (name === "level" && application.made.has("rescale"));
    // Who has respelled a column takes the advice to retire it, whichever others it names.
    if (offered.length > 0 && !offered.some(isRespelled)) return false;
    if (/verify .*--allow-removals/.test(line)) return !wasLost(line);
    return !/--keep-removed|--recover/.test(line) || line.includes("--allow-removals") || model.wasPruned();
  }

  /** What stands on its own lines, or else the first of the commands that the text offers. */
  function stepsIn(advice: string) {
    const offered = [...advice.replace(/^(#|--).*/gm, "").matchAll(/`(coldtier [^`]+)`/g)].map(([, line]) => line);
    // Nobody in a story shifts the times.
    if (advice.startsWith("If the times were shifted")) offered.shift();
    const retired = respelledIn(offered.find((line) => line.includes("--keep-both")) ?? "");
    const isFitting = (line: string) => fits(line, retired);
    return advice.match(ON_ITS_OWN_LINE)?.filter(isFitting) ?? offered.filter(isFitting).slice(0, 1);
  }

  async function runSql(statement: string) {
    log(`pastes ${statement.replace(/\s+/g, " ").slice(0, 200)}`);
    const [, dropped] = await site.others.noteDrops(async () => {
      await world
        .run(statement)
        .catch(({ message }) => demand(false, `ADVICE: this SQL failed: ${message}\n${statement}`));
      if (wasLost() && statement.includes("INSERT INTO public.metrics ")) model.putBack(await readTable(world));
    });
    await site.check();
    site.demands.dropped(dropped, await readArchive(world));
  }

  /** Says what the application's retype has done, in terms of the columns that the message names. */
  function declareConversion(message: string) {
    const [, column, forms] = /before (\w+) was retyped have their values in ([\w ]+)\./.exec(message) ?? [];
    const earlier = `coalesce(${forms.replaceAll(" or ", ", ")}, NULL)`;
    // A form may have been retired before the retype reached it, or after.
    site.converted[column] =
      column === "level" && application.made.has("rescale") ? `least(${earlier} * 100, 700)` : earlier;
    log(`declares ${column} as ${site.converted[column]}`);
  }

  async function follow(advice: string, taken: string[]) {
    for (const step of taken.includes(advice) ? [] : stepsIn(advice)) {
      if (!step.startsWith("coldtier ")) await runSql(step);
      else if (step.startsWith("coldtier deploy-jobs")) await site.job.redeploy();
      else {
        demand(
          / (metrics|rollup_daily|install) (.* )?--target prod/.test(step),
          `ADVICE: it lacks its table or target: ${step}`,
        );
        await site.feed.deliver();
        if (!step.startsWith("coldtier doctor")) await mend((await site.command(step)).problems, [...taken, advice]);
      }
    }
  }

  /** `taken` is the advice that has led here, which is not taken again. */
  async function mend(problems: readonly Problem[], taken: string[] = []) {
    for (const { code, message, hint = "", table } of taken.length < 4 ? problems : []) {
      if (code === "COPIES_REMAIN") continue;
      if (code === "NOT_CONVERTED") declareConversion(message);
      if (code === "HISTORY_AMBIGUOUS") await site.feed.dropBranches();
      if (code === "UNKNOWN_COLUMN") site.config.keyTime = application.time();
      // Where nobody pruned, or the rows have not come back, they are taken to be gone.
      const [, accept] = /`(coldtier maintain .*--accept.*?)`/.exec(hint) ?? [];
      if (accept && code !== "GATE_SHUT" && (taken.length > 0 || !model.wasPruned())) {
        await site.command(accept);
        continue;
      }
      const wereDeleted = hint.includes("deleted on purpose") && !wasLost();
      await (wereDeleted ? site.command(`coldtier verify ${table} --repair --allow-removals`) : follow(hint, taken));
    }
  }

  /** Returns what has kept them from running to their ends. */
  async function repeatErasures() {
    const stops: Problem[] = [];
    for (const time of site.erasures.times) {
      await site.feed.deliver();
      const { problems } = await site.command(
        `coldtier erase metrics --match ${application.time()}=${time} --yes --target prod`,
      );
      stops.push(...problems.filter(({ code }) => code !== "COPIES_REMAIN"));
    }
    site.erasures.areOwed = stops.length > 0;
    return stops;
  }

  /** Runs a command, takes its advice, and returns the codes of what it objected to. */
  return async function attend(verb: "doctor" | "verify" | "refresh" | "maintain"): Promise<string[]> {
    const { result, problems } = await site.command(`coldtier ${verb} --target prod`);
    const { findings = [] } = (result ?? {}) as Partial<DoctorResult>;
    for (const { code, message, fix } of findings) {
      if (code === "NOT_CONVERTED") declareConversion(message);
      log(`doctor finds ${code}`);
      await follow(fix, []);
    }
    await mend(problems);
    const found = [...findings.filter(({ severity }) => severity === "error"), ...problems].map(({ code }) => code);
    if (!site.erasures.areOwed && !found.includes("COPIES_REMAIN")) return found;
    const stops = await repeatErasures();
    await mend(stops);
    return [...found, ...stops.map(({ code }) => code)];
  };
}
