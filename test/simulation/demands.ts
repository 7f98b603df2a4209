// What each tier must hold, by the model's accounts.
import { demand, type Excuse, type Excuses, type Judge } from "./excuses.ts";
import { type Account, copiesIn, type Held, type Model, nameOf } from "./model.ts";

/** A number of copies, and the excuses for missing it. */
type Bound = [copies: number, unless?: Excuses];
type Bounds = (account: Account) => { least?: Bound[]; most?: Bound[] };

/** The columns that a row may have beside its reading. */
const OTHERS = ["level", "tags", "note", "site", "zone"];

export function createDemands(model: Model, judge: Judge) {
  const { all, licence } = model;

  function expectCopies(tier: string, rows: readonly Held[], boundsOf: Bounds) {
    model.license();
    for (const row of rows) model.accountOf(tier, row);
    for (const account of all()) {
      const found = copiesIn(rows, account).length;
      const { place, written, alive, gone } = account;
      const has = `the ${tier} has ${found} of ${nameOf(account)} (${place}, written ${written}, alive ${alive})`;
      if (gone === "erased" || gone === "expired") {
        demand(found === 0, `RISEN: ${has}, which was ${gone}`);
        continue;
      }
      const { least = [], most = [] } = boundsOf(account);
      for (const [n, unless = []] of least) judge.demand(found >= n, `LOST: ${has}, and must have ${n}`, unless);
      for (const [n, unless = []] of most) judge.demand(found <= n, `SURPLUS: ${has}, and may have ${n}`, unless);
    }
  }

  /** No row is doubled, and none leaves that the application has not deleted, once `due` copies have been there. */
  function safely({ alive, written, pruned, imported, reloads = 0, may }: Account, due: number): ReturnType<Bounds> {
    return {
      least: [
        [pruned],
        [imported - reloads, [...may.leave].filter((act) => /erases|expiry/.test(act))],
        [Math.min(due, alive), may.leave],
      ],
      most: [[written]],
    };
  }

  /**
   * Each row has the value that it has now. In a copy that `mayBeOlder` than a change, all may have their earlier one.
   * Until a retype's conversion has been checked, the view `mayLack` that column in the rows from before it.
   */
  function checkValues(tier: string, rows: readonly Held[], { mayBeOlder = false, mayLack = false } = {}) {
    for (const column of OTHERS.filter((each) => rows.some(({ others }) => each in others))) {
      const pairs = rows.map((row) => ({ found: row.others[column], ...model.accountOf(tier, row) }));
      const known = pairs.filter(({ found, older }) => !(mayLack && found === null && older[column]));
      const isOlder = mayBeOlder && known.every(({ found, older }) => found !== null && found === older[column]);
      for (const { found, others, ...reading } of isOlder ? [] : known) {
        const what = `ALTERED: in the ${tier}, ${column} of ${nameOf(reading)} is ${found}, and should be ${others[column]}`;
        demand(found === (others[column] ?? null), what);
      }
    }
  }

  return {
    checkValues,

    /** The table has what the application left in it. `writable` are the days that have a partition for it. */
    table(rows: readonly Held[], writable: readonly number[]) {
      model.license();
      for (const account of all()) {
        if (!writable.includes(account.day)) account.place = "dropped";
        const found = copiesIn(rows, account).length;
        const isRestored = found > (account.place === "hot" ? account.alive : 0) && writable.includes(account.day);
        if (isRestored && licence.restores > 0) {
          const what = `SURPLUS: a restore gave the table ${found} of ${nameOf(account)}`;
          demand(found <= account.written, what);
          const written = Math.max(account.written, found);
          Object.assign(account, { place: "hot", alive: found, written, deletes: written - found });
          Object.assign(account, { pruned: 0, imported: 0 });
        }
        if (account.erasing && account.place === "hot") account.alive = Math.min(account.alive, found);
        if (account.place === "lost" && isRestored)
          Object.assign(account, { place: "hot", alive: Math.min(found, account.written) });
      }
      expectCopies("table", rows, ({ place, alive, written }) =>
        place === "hot" ? { least: [[alive]], most: [[alive]] } : { most: [[written]] },
      );
      checkValues("table", rows);
    },

    shadow: (rows: readonly Held[]) => expectCopies("shadow", rows, ({ written }) => ({ most: [[written]] })),

    /** `maintain` deletes from the shadow only rows whose chunks are gone. Under a key, another row may stand for one. */
    pruned(before: readonly Held[], after: readonly Held[]) {
      model.license();
      for (const account of all()) {
        const gone = copiesIn(before, account).length - copiesIn(after, account).length;
        if (gone <= 0) continue;
        demand(account.place === "dropped", `PRUNED: ${nameOf(account)} is ${account.place}, and has left the shadow`);
        const isGivenUp = [...account.may.leave].some((act) => act !== "prunes live rows");
        if (!isGivenUp) account.pruned = Math.max(account.pruned, gone);
      }
    },

    /** What holds at every moment. A retired column counts, so no value that the archive has had may go. */
    archive(rows: readonly Held[]) {
      expectCopies("archive", rows, (account) => safely(account, account.floor));
      for (const account of all()) {
        const { others, older, filled, may } = account;
        const held = copiesIn(rows, account);
        account.floor = Math.max(account.floor, Math.min(held.length, account.alive - (account.revived ?? 0)));
        account.isTakenBack &&= held.length < account.alive || held.length > account.alive + account.imported;
        for (const column of OTHERS) {
          const forms = held.flatMap((row) => Object.entries(row.others).filter(([name]) => name.startsWith(column)));
          const found = forms.flatMap(([, value]) => value ?? []);
          const where = `${column} of ${nameOf(account)}`;
          const isRight = found.every((each) => each === others[column] || each === older[column]);
          demand(isRight, `ALTERED: in the archive, ${where} is ${found}, and should be ${others[column]}`);
          if (found.length > 0) filled.add(column);
          // The old history's delete may still take the row, which the new one then adds without its retired columns.
          if (account.revived) filled.delete(column);
          const mustStay = filled.has(column) && account.alive === account.written && held.length > 0;
          judge.demand(found.length > 0 || !mustStay, `BLANKED: the archive no longer has ${where}`, may.leave);
        }
      }
    },

    /** `_all` has no less than the archive must, and once it `follows` the newest history, all that is in that too. */
    view(rows: readonly Held[], follows: boolean) {
      expectCopies("view of all rows", rows, (it) => safely(it, Math.max(it.floor, follows ? it.inHistory : 0)));
      checkValues("view of all rows", rows, { mayBeOlder: true, mayLack: true });
    },

    /** Neither the gate nor advice lets retention drop a row that the archive lacks. */
    dropped(accounts: readonly Account[], archive: readonly Held[]) {
      expectCopies("archive", archive, (it) => ({
        least: accounts.includes(it) ? [[it.alive, [...it.may.leave, it.isTakenBack && "gives up the archive"]]] : [],
      }));
    },

    /** What holds once nothing is on its way. `agreed` says that nothing objects any more. */
    settled({ archive, shadow }: Record<"archive" | "shadow", readonly Held[]>, agreed: boolean) {
      const isExact = ({ place, may }: Account) => agreed && place === "hot" && !may.leave.has("confirms an expiry");
      expectCopies("archive", archive, (account) => {
        const { alive, written, owed, pruned, imported, place, late, gone, may } = account;
        const stays: Excuse[] = [...may.stay];
        if (place === "dropped" && account.isTakenBack) stays.push("gives up the archive");
        // The deletes of a pass's own prune remove nothing.
        const undeleted = written - Math.max(0, account.deletes - pruned);
        const most: Bound[] = [[Math.max(alive, undeleted), stays]];
        if (agreed || place !== "hot")
          most.push([
            Math.max(alive, Number(account.isUnmatched ?? 0)) + imported,
            [...stays, ...(place !== "hot" || late ? may.linger : [])],
          ]);
        if (agreed && gone === "returned") most.push([0]);
        return { least: [isExact(account) ? [alive] : [Math.min(owed, alive), may.leave]], most };
      });
      expectCopies("shadow", shadow, (it) =>
        isExact(it) ? { least: [[it.alive]], most: [[it.alive, it.late ? it.may.linger : []]] } : {},
      );
    },
  };
}

export type Demands = ReturnType<typeof createDemands>;
