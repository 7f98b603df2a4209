// Runs the benchmarks on engines that are already up. bench/run.ts starts them.
import { cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";
import type { Benchmark } from "./harness.ts";
import { closeLargeTables } from "./large.ts";

// `all-view` needs the large tables as they were first loaded, and `refresh` changes them.
const NAMES = [
  "all-view",
  "refresh",
  "columns",
  "view",
  "pruned",
  "reheat",
  "restore",
  "verify",
  "deploy",
  "maintain",
  "cost",
  "mirror",
];

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { quick: { type: "boolean" }, factor: { type: "string" }, rounds: { type: "string" } },
});
const unknown = positionals.find((name) => !NAMES.includes(name));
if (unknown) throw new Error(`There is no benchmark ${unknown}. Choose from: ${NAMES.join(", ")}.`);
const scale = {
  factor: Number(values.factor ?? (values.quick ? 0.01 : 1)),
  rounds: Number(values.rounds ?? (values.quick ? 1 : 3)),
  steady: !values.quick,
};

const lines = [];
for (const name of NAMES.filter((each) => positionals.length === 0 || positionals.includes(each))) {
  console.error(`${name}, after ${Math.round(process.uptime())} s`);
  const { benchmark }: { benchmark: Benchmark } = await import(`./${name}.ts`);
  for (const { work, against, ours, theirs, ratio, target, met } of await benchmark(scale)) {
    const verdict = met === undefined ? "" : met ? "met" : "**missed**";
    lines.push(`| ${[work, against, ours, theirs, ratio, target, verdict].join(" | ")} |`);
    console.error(lines.at(-1));
  }
}
await closeLargeTables();

console.log(
  `\n${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}, ${Math.round(process.uptime() / 60)} min`,
);
console.log(
  `Medians of ${scale.rounds}.${scale.factor === 1 ? "" : " The targets are set for the full sizes, not these."}\n`,
);
console.log(
  "| work | against | coldtier | the other | ratio | target | |\n| --- | --- | --- | --- | --- | --- | --- |",
);
console.log(lines.join("\n"));
