// The only reasons for which the model lets a demand go unmet. A failing seed adds to neither list: it is a fault to mend.

/** What a person has done, in so many words, that gives rows up or keeps them from coldtier. */
export const ACTS = {
  "keeps removals": "Ran a command with --keep-removed or --recover.",
  erases: "Ran erase with --yes.",
  "confirms an expiry": "Set expire_after, and ran maintain with --allow-removals.",
  "prunes live rows": "Deleted rows of a live chunk from the shadow, which is how the application's deletes look.",
  "stops the mirror": "Disabled the mirror's trigger, or switched sync off, while the application wrote.",
  "drops without the gate": "Let LakeTS drop a chunk while the table had no gate.",
  truncates: "Truncated a chunk, of which no trigger tells LakeTS or the shadow.",
  vacuums: "Vacuumed a history's overwritten versions before the archive had read them.",
  "gives up the archive": "Dropped the archive, or put an earlier one in its place, and went on with that.",
  "gives up the database": "Put an earlier or an empty database in Postgres' place.",
  "alters under LakeTS' trigger": "Changed the table alone, or its time column, while LakeTS' own trigger mirrored it.",
  "has not deployed": "Left a deployment unfinished, or a job as it was before one.",
  kills: "Killed the command.",
};

/**
 * Faults of coldtier's that are yet to be mended. Each has a story in `known-faults.test.ts` that shows it, and a
 * story that meets one does not count as exact.
 */
export const KNOWN_FAULTS = {
  "respelled twice": "A row that reaches the history respelled after the snapshot stands beside its old form.",
  "late row lingers": "A late row stays if its delete was lost with an overwritten or abandoned history.",
  "keyed row blanked":
    "Under a key, a row that is mirrored again loses what the shadow lacks: a dropped column, or a cold row's rescaled one.",
  "cold values":
    "Rows that only the archive has lack a retyped column's new value, and an added one's default if Postgres could not tell it.",
  "rename undeclared": "A rename has to be declared once the shadow that knew of it is gone, or after --adopt.",
  "past of inherited rows": "--as-of lacks rows that only the archive had then, if they have left it since.",
};

export type Act = keyof typeof ACTS;
export type KnownFault = keyof typeof KNOWN_FAULTS;
export type Excuse = Act | KnownFault;
export type Excuses = Iterable<Excuse | false | undefined>;

export class Violation extends Error {}

/** The story has met a known fault that leaves nothing to go on with. */
export class CutShort extends Error {}

export function demand(holds: unknown, what: string): asserts holds {
  if (!holds) throw new Violation(what);
}

/** Keeps track of the excuses that one story has needed. It does not accept `unforgiven`. */
export function createJudge(unforgiven?: KnownFault) {
  const needed = new Set<Excuse>();

  /** Whether any of these counts. An act comes before a fault. */
  function accepts(excuses: Excuses) {
    const offered = [...excuses].filter((each) => each && each !== unforgiven) as Excuse[];
    const taken = offered.find((each) => each in ACTS) ?? offered[0];
    if (taken) needed.add(taken);
    return taken !== undefined;
  }

  return {
    accepts,
    demand: (holds: unknown, what: string, unless: Excuses) => demand(holds || accepts(unless), what),
    /** The same, but an excuse ends the story. */
    demandOrEnd(holds: unknown, what: string, unless: Excuses) {
      if (holds) return;
      demand(accepts(unless), what);
      throw new CutShort(what);
    },
    needed: () => [...needed].sort(),
  };
}

export type Judge = ReturnType<typeof createJudge>;
