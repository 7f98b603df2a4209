import { cpus } from "node:os";
import { setTimeout } from "node:timers/promises";

/** One line of the table that `npm run bench` prints. */
export interface Result {
  work: string;
  against: string;
  ours: string;
  theirs: string;
  ratio: string;
  target: string;
  /** Undefined for a figure without a target. */
  met: boolean | undefined;
}

export interface Scale {
  /** Multiplies every size: 1, or less with --quick. */
  factor: number;
  rounds: number;
  /** Whether to warm the engines up, and to start each run on a quiet machine. --quick does neither. */
  steady: boolean;
}

/** Generates its data, checks every answer, and throws on a wrong one. Spark and Postgres are running. */
export type Benchmark = (scale: Scale) => Promise<Result[]>;

export async function seconds(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

const QUIET = { busyCores: 0.2, sampleMs: 500, mostSamples: 40 };

/** Waits for what an earlier run left behind: Java's compilers, a checkpoint, a vacuum. */
async function untilQuiet(): Promise<void> {
  const busyMs = () => cpus().reduce((sum, { times }) => sum + times.user + times.sys, 0);
  for (let sample = 0; sample < QUIET.mostSamples; sample++) {
    const before = busyMs();
    await setTimeout(QUIET.sampleMs);
    if (busyMs() - before < QUIET.busyCores * QUIET.sampleMs) return;
  }
}

/**
 * Runs the contenders in turn, round after round, and returns each one's median. A contender returns its own measure,
 * so that it can leave its set-up and its checks out. The warm-up rounds do not count.
 */
export async function alternate<Name extends string>(
  { rounds, steady }: Omit<Scale, "factor">,
  contenders: Record<Name, () => Promise<number>>,
  { warmUps = 1 } = {},
): Promise<Record<Name, number>> {
  const names = Object.keys(contenders) as Name[];
  const samples = new Map(names.map((name) => [name, [] as number[]]));
  for (let round = steady ? 1 - warmUps : 1; round <= rounds; round++) {
    for (const name of names) {
      if (steady) await untilQuiet();
      const measure = await contenders[name]();
      console.error(`  ${round > 0 ? `round ${round}` : "warm-up"}, ${name}: ${figure(measure)}`);
      if (round > 0) samples.get(name)?.push(measure);
    }
  }
  return Object.fromEntries(names.map((name) => [name, median(samples.get(name) ?? [])])) as Record<Name, number>;
}

/** For work that takes so long that one run is steady enough, and that three would not fit the hour. */
export const once = <Name extends string>(scale: Scale, contenders: Record<Name, () => Promise<number>>) =>
  alternate({ ...scale, rounds: 1 }, contenders, { warmUps: 0 });

/** At such a size fixed costs are all there is, and a variant in file size or row count would only repeat a run. */
export const isTiny = ({ factor }: Scale) => factor < 0.1;

export const figure = (value: number) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });

/** `10M`, `100K`. */
export const size = (amount: number) => amount.toLocaleString("en-US", { notation: "compact" });

/** Compares two measures by ours ÷ theirs, against a ceiling or a floor if there is one. */
export function ratio(
  names: { work: string; against: string },
  { ours, theirs, unit = "s" }: { ours: number; theirs: number; unit?: string },
  target?: { atMost: number } | { atLeast: number },
): Result {
  const value = ours / theirs;
  const figures = {
    ...names,
    ours: `${figure(ours)} ${unit}`,
    theirs: `${figure(theirs)} ${unit}`,
    ratio: `${figure(value)}×`,
  };
  if (!target) return { ...figures, target: "", met: undefined };
  return "atMost" in target
    ? { ...figures, target: `at most ${figure(target.atMost)}×`, met: value <= target.atMost }
    : { ...figures, target: `at least ${figure(target.atLeast)}×`, met: value >= target.atLeast };
}
