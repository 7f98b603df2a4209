// The only reasons for which the model lets a demand go unmet. A failing seed adds none: it is a fault to mend.

/** What a person has done, in so many words, that gives rows up or keeps them from coldtier. */
export const ACTS = {
  "keeps removals": "Ran a command with --keep-removed or --recover.",
  erases: "Ran erase with --yes.",
  "confirms an expiry": "Set expire_after, and ran maintain with --allow-removals.",
  "prunes live rows": "Deleted rows of a live chunk from the shadow, which is how the application's deletes look.",
  "stops the mirror": "Disabled the mirror's trigger, or switched sync off, while the application wrote.",
  "drops without the gate":
    "Let LakeTS drop a chunk while the table had no gate, or took the gate away with its record of drops.",
  truncates: "Truncated a chunk, of which no trigger tells LakeTS or the shadow.",
  vacuums: "Vacuumed a history's overwritten versions before the archive had read them.",
  "gives up the archive": "Dropped the archive, or put an earlier one in its place, and went on with that.",
  "gives up the database": "Put an earlier or an empty database in Postgres' place.",
  "alters under LakeTS' trigger": "Changed the table alone, or its time column, while LakeTS' own trigger mirrored it.",
  "has not deployed": "Left a deployment unfinished, or a job as it was before one.",
  kills: "Killed the command.",
};

export type Excuse = keyof typeof ACTS;
export type Excuses = Iterable<Excuse | false | undefined>;

export class Violation extends Error {}

export function demand(holds: unknown, what: string): asserts holds {
  if (!holds) throw new Violation(what);
}

/** Keeps track of the excuses that one story has needed. */
export function createJudge() {
  const needed = new Set<Excuse>();

  return {
    demand(holds: unknown, what: string, unless: Excuses) {
      if (holds) return;
      const taken = [...unless].find(Boolean);
      demand(taken, what);
      needed.add(taken);
    },
    needed: () => [...needed].sort(),
  };
}

export type Judge = ReturnType<typeof createJudge>;
