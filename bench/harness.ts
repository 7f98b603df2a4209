/** One line of the table that `npm run bench` prints. */
export interface Result {
  work: string;
  against: string;
  ours: string;
  theirs: string;
  ratio: string;
  target: string;
  met: boolean;
}

export interface Scale {
  /** Multiplies every size: 1, or less with --quick. */
  factor: number;
  rounds: number;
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

/**
 * Runs the contenders in turn, round after round, and returns each one's median. A contender returns its own measure,
 * so that it can leave its set-up and its checks out. A first round warms the engines up, and does not count.
 */
export async function alternate<Name extends string>(
  rounds: number,
  contenders: Record<Name, () => Promise<number>>,
  { warmUp = true } = {},
): Promise<Record<Name, number>> {
  const names = Object.keys(contenders) as Name[];
  const samples = new Map(names.map((name) => [name, [] as number[]]));
  for (let round = warmUp ? 0 : 1; round <= rounds; round++) {
    for (const name of names) {
      const measure = await contenders[name]();
      console.error(`  ${round === 0 ? "warm-up" : `round ${round}`}, ${name}: ${figure(measure)}`);
      if (round > 0) samples.get(name)?.push(measure);
    }
  }
  return Object.fromEntries(names.map((name) => [name, median(samples.get(name) ?? [])])) as Record<Name, number>;
}

export const figure = (value: number) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });

/** `10M`, `100K`. */
export const size = (amount: number) => amount.toLocaleString("en-US", { notation: "compact" });

/** Compares two measures by ours ÷ theirs, against a ceiling or a floor. */
export function ratio(
  names: { work: string; against: string },
  { ours, theirs, unit = "s" }: { ours: number; theirs: number; unit?: string },
  target: { atMost: number } | { atLeast: number },
): Result {
  const value = ours / theirs;
  return {
    ...names,
    ours: `${figure(ours)} ${unit}`,
    theirs: `${figure(theirs)} ${unit}`,
    ratio: `${figure(value)}×`,
    target: "atMost" in target ? `at most ${figure(target.atMost)}×` : `at least ${figure(target.atLeast)}×`,
    met: "atMost" in target ? value <= target.atMost : value >= target.atLeast,
  };
}
