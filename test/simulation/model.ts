// What each tier must hold, worked out from what was written and what the feed delivered. It uses none of coldtier.

export interface Reading {
  /** To the minute, as in `2024-03-01 10:30`. */
  time: string;
  device: string;
  value: number | null;
}

/** A reading as a tier has it, with the values of its other columns. */
export type Held = Reading & { others?: Record<string, string | null> };

export const nameOf = ({ time, device, value }: Reading) => `${time} ${device} ${value}`;
export const dayOf = ({ time }: Reading) => Number(time.slice(8, 10)) - 1;

/** One distinct row. A correction makes a new one, and no row is written again once it is gone. */
export interface Account extends Reading {
  others: Record<string, string>;
  /** The copies that were written, and those that the application has not deleted. */
  written: number;
  alive: number;
  place: "hot" | "truncated" | "dropped";
  /** It was written to a day whose chunk had been dropped. There no one can tell a deleted row from a cold one. */
  late: boolean;
  /** The most live copies that the archive has had. It may never have fewer. */
  floor: number;
  /** The most that a history has had. The archive must come to have them. */
  owed: number;
  /** Its copies in the newest history. */
  inHistory: number;
  /** The deletes that reached a history, a pruner's aside. The archive must come to follow them. */
  deletes: number;
  /** It was pruned where no guard can tell that from a delete, or shares its key. The archive may lose it. */
  exposed: boolean;
  /** Its deletes were pending when the user kept removals, or when time travel ran out. The archive may keep it. */
  excused: boolean;
  /** It was respelled while the shadow lacked it, or mirrored so after its history's snapshot. The archive may have both. */
  respelledLate: boolean;
  /** The copies that `maintain` has deleted from the shadow at once. Whatever happens, the archive must have them. */
  pruned: number;
  /** The other columns in which the archive has had its value. */
  filled: Set<string>;
  /** An erasure or an expiry `may` have removed it, or `has`. Then the archive must never have it again. */
  removed?: "may" | "has";
  /** An erasure has been begun on it. Whether it has reached Postgres is read off the table. */
  erasing?: boolean;
}

export class Violation extends Error {}

export function demand(holds: unknown, what: string): asserts holds {
  if (!holds) throw new Violation(what);
}

const copies = (rows: readonly Held[], { time, device, value }: Reading) =>
  rows.filter((row) => row.time === time && row.device === device && Object.is(row.value, value));

const mostOf = ({ written, respelledLate }: Account) => (respelledLate ? 2 * written : written);

export function createModel(hasKey: boolean) {
  const accounts = new Map<string, Account>();
  const all = () => [...accounts.values()];
  const pruners = new Set<string>();
  /** Deletes that the archive may not have applied yet. */
  const unsettled = new Set<Account>();

  let histories = 0;
  /** What the commands that are running may do, and whether someone has confirmed the first day's expiry. */
  const licence = { restores: 0, erases: [] as string[], expires: false };

  const isPastExpiry = (account: Account) => licence.expires && dayOf(account) === 0;

  function giveUp(account: Account) {
    Object.assign(account, { removed: account.removed ?? "may", exposed: true, excused: true, pruned: 0, floor: 0 });
  }

  /** Takes note of what the licence covers. */
  function license() {
    for (const account of all()) {
      account.erasing ||= licence.erases.includes(account.time);
      if (account.erasing || (isPastExpiry(account) && (account.place === "dropped" || account.late))) giveUp(account);
    }
  }

  function accountOf(tier: string, row: Reading) {
    const account = accounts.get(nameOf(row));
    demand(account, `The ${tier} has a row that nobody wrote: ${nameOf(row)}`);
    return account;
  }

  function expectCopies(tier: string, rows: readonly Held[], range: (account: Account) => [number, number]) {
    license();
    for (const row of rows) accountOf(tier, row);
    for (const account of all()) {
      const isGone = account.removed === "has" && (account.erasing || /archive|view/.test(tier));
      const [found, [least, most]] = [copies(rows, account).length, isGone ? [0, 0] : range(account)];
      const story = `${nameOf(account)} (${account.place}, written ${account.written}, alive ${account.alive})`;
      demand(found >= least, `LOST: the ${tier} has ${found} of ${story}, and must have ${least}`);
      demand(found <= most, `SURPLUS: the ${tier} has ${found} of ${story}, and may have ${most}`);
    }
  }

  return {
    all,
    licence,
    license,
    hot: () => all().filter(({ place, alive }) => place === "hot" && alive > 0),
    wasPruned: () => pruners.size > 0,

    insert(reading: Reading, written: number, others: Account["others"]) {
      const blank = {
        floor: 0,
        owed: 0,
        inHistory: 0,
        deletes: 0,
        pruned: 0,
        exposed: false,
        excused: false,
        respelledLate: false,
      };
      const { time, device, value } = reading;
      const account = { time, device, value, others, written, alive: written, ...blank };
      const late = all().some((each) => each.place === "dropped" && dayOf(each) === dayOf(reading));
      accounts.set(nameOf(reading), { ...account, late, place: "hot", filled: new Set() });
    },
    remove(account: Account, removed = account.alive) {
      account.alive -= removed;
      unsettled.add(account);
    },
    /** A pruner's transaction has deleted these from the shadow. */
    prune(xid: string, rows: readonly Reading[]) {
      pruners.add(xid);
      for (const account of rows.map((row) => accountOf("shadow", row)))
        account.exposed ||= account.place !== "dropped";
    },
    /** The table's rows have been respelled, and the shadow had these. */
    respell(shadow: readonly Held[]) {
      for (const account of all())
        account.respelledLate ||= account.place === "hot" && account.owed > 0 && copies(shadow, account).length === 0;
    },

    /** Events have reached a history, which they may have begun. */
    deliver(events: readonly (Reading & { change: string; xid: string; isRespelled: boolean })[], begins: boolean) {
      if (begins) histories++;
      if (begins) for (const account of all()) account.inHistory = 0;
      for (const event of events) {
        const account = accountOf("history", event);
        account.inHistory += event.change === "insert" ? 1 : -1;
        account.respelledLate ||=
          event.isRespelled && event.xid !== "0" && event.change === "insert" && account.owed > 0;
        account.owed = Math.max(account.owed, account.inHistory);
        const removes = event.change !== "insert" && !pruners.has(event.xid);
        // Under a key a respelled or repaired row is an updated one, which has no value in a dropped column.
        if (hasKey && (event.isRespelled || removes))
          account.others = { level: account.others.level, tags: account.others.tags };
        if (!removes) continue;
        account.deletes++;
        unsettled.add(account);
      }
      if (!hasKey) return;
      const live = all().filter(({ inHistory }) => inHistory > 0);
      for (const account of live) {
        account.exposed ||= live.some(
          (it) => it !== account && it.time === account.time && it.device === account.device,
        );
      }
    },
    /** A refresh has read the newest history to its end. */
    refreshed() {
      for (const account of unsettled)
        if (account.written - account.deletes <= account.alive) unsettled.delete(account);
    },
    keepRemovals() {
      for (const account of unsettled) account.excused = true;
    },
    /** A run's removals are taken back, and with them any real deletes that it applied. */
    recover() {
      for (const account of all()) account.excused ||= account.deletes > 0;
    },

    /** `maintain` deletes from the shadow only rows whose chunks are gone. Under a key, another row may stand for one. */
    checkPruned(before: readonly Held[], after: readonly Held[]) {
      license();
      for (const account of all()) {
        const gone = copies(before, account).length - copies(after, account).length;
        if (gone <= 0) continue;
        demand(account.place === "dropped", `PRUNED: ${nameOf(account)} is ${account.place}, and has left the shadow`);
        if (!(hasKey && account.exposed) && !account.removed) account.pruned = Math.max(account.pruned, gone);
      }
    },

    /** Overwritten versions can no longer be drained. */
    vacuum() {
      for (const account of all()) account.owed = Math.max(account.floor, account.inHistory);
      this.keepRemovals();
    },

    /** After a TRUNCATE the operator has put rows back from the shadow, and with them those whose deletes it had missed. */
    putBack(table: readonly Held[]) {
      for (const account of all().filter(({ place }) => place === "hot"))
        account.alive = Math.max(
          account.alive,
          Math.min(copies(table, account).length, account.written - account.deletes),
        );
    },

    /** The table has what the application left in it. `writable` are the days that have a partition for it. */
    checkTable(rows: readonly Held[], writable: readonly number[]) {
      license();
      for (const account of all()) {
        if (!writable.includes(dayOf(account))) account.place = "dropped";
        const found = copies(rows, account).length;
        if (
          licence.restores > 0 &&
          writable.includes(dayOf(account)) &&
          found > (account.place === "hot" ? account.alive : 0)
        ) {
          demand(found <= mostOf(account), `SURPLUS: a restore gave the table ${found} of ${nameOf(account)}`);
          const written = Math.max(account.written, found);
          Object.assign(account, { place: "hot", alive: found, written, deletes: written - found, pruned: 0 });
        }
        if (account.erasing && account.place === "hot") account.alive = Math.min(account.alive, found);
        if (account.place === "truncated" && found > 0)
          Object.assign(account, { place: "hot", alive: Math.min(found, account.written) });
      }
      expectCopies("table", rows, ({ place, alive, written }) => (place === "hot" ? [alive, alive] : [0, written]));
    },
    checkShadow: (rows: readonly Held[]) => expectCopies("shadow", rows, ({ written }) => [0, written]),

    /** What holds at every moment: no row is doubled or altered, and none leaves that the application has not deleted. */
    checkArchive(rows: readonly Held[]) {
      expectCopies("archive", rows, (it) => [
        Math.max(it.pruned, it.exposed ? 0 : Math.min(it.floor, it.alive)),
        mostOf(it),
      ]);
      for (const account of all()) {
        const held = copies(rows, account);
        account.floor = Math.max(account.floor, Math.min(held.length, account.alive));
        for (const [column, value] of Object.entries(account.others)) {
          const found = held.flatMap(({ others }) => others?.[column] ?? []);
          const where = `${column} of ${nameOf(account)}`;
          demand(
            found.every((each) => each === value),
            `ALTERED: ${where} is ${found}, and was written as ${value}`,
          );
          if (found.length > 0) account.filled.add(column);
          const mustStay = account.filled.has(column) && account.alive === account.written && !account.exposed;
          demand(found.length > 0 || !mustStay, `BLANKED: the archive no longer has ${where}`);
        }
      }
    },

    /** `_all` has no less than the archive must, and once it `follows` the newest history, all that is in that too. */
    checkAll(rows: readonly Held[], follows: boolean) {
      expectCopies("view of all rows", rows, (it) => {
        const due = Math.max(it.floor, follows ? it.inHistory : 0);
        return [Math.max(it.pruned, it.exposed ? 0 : Math.min(due, it.alive)), mostOf(it)];
      });
    },
    /** How many histories have begun. */
    histories: () => histories,

    /** Advice may have retention drop only rows that the archive has, and late ones that are past a confirmed expiry. */
    checkArchived(dropped: readonly Account[], rows: readonly Held[]) {
      expectCopies("archive", rows, (it) => [
        dropped.includes(it) && !(it.late && isPastExpiry(it)) ? it.alive : 0,
        mostOf(it),
      ]);
    },

    /** What holds once nothing is on its way. `agreed` says that `verify` found every hot chunk right. */
    checkSettled(tiers: { archive: readonly Held[]; shadow: readonly Held[] }, agreed: boolean) {
      const isExact = ({ place, removed, erasing }: Account) => agreed && place === "hot" && (erasing || !removed);
      expectCopies("archive", tiers.archive, (account) => {
        const { alive, owed, exposed, excused, late } = account;
        // The deletes of a pass's own prune remove nothing.
        const deletes = Math.max(0, account.deletes - account.pruned);
        const most =
          isExact(account) && !excused && !late ? alive : Math.max(alive, mostOf(account) - (excused ? 0 : deletes));
        return [isExact(account) ? alive : exposed ? 0 : Math.min(owed, alive), most];
      });
      // In a late chunk, a row whose delete the mirror missed looks like a cold one.
      expectCopies("shadow", tiers.shadow, (it) => [
        isExact(it) ? it.alive : 0,
        isExact(it) && !it.late ? it.alive : it.written,
      ]);
    },
  };
}

export type Model = ReturnType<typeof createModel>;
