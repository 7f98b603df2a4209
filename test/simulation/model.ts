// An account of each row, kept from what was written, what people did and what the feed delivered. It uses none of coldtier.
import type { Calendar } from "./calendar.ts";
import { demand, type Excuse } from "./excuses.ts";

export interface Reading {
  /** To the minute, as in `2024-01-08 10:30`. */
  time: string;
  device: string;
  value: number | null;
}

export type Values = Record<string, string | null>;

/** A reading as a tier has it, with its other columns. */
export type Held = Reading & { others: Values };

export const nameOf = ({ time, device, value }: Reading) => `${time} ${device} ${value}`;

export const copiesIn = <Row extends Reading>(rows: readonly Row[], { time, device, value }: Reading) =>
  rows.filter((row) => row.time === time && row.device === device && Object.is(row.value, value));

const hasKeyOf = (row: Reading, { time, device }: Reading) => row.time === time && row.device === device;

/**
 * What an excuse lets a row do in the archive: `leave` though it is alive, `stay` though it was deleted, `linger` if its
 * delete has reached no history.
 */
type Liberty = "leave" | "stay" | "linger";

/** One distinct row. A correction makes a new one, and no row is written again once it is gone. */
export interface Account extends Reading {
  day: number;
  /** Its other columns as they are now, and as they were before a change that came after it was written. */
  others: Values;
  older: Values;
  /** The copies that were written or imported, and those that the application has in the table, or had at the drop. */
  written: number;
  alive: number;
  /** The copies that were imported beyond those. No delete in Postgres is meant for them. */
  imported: number;
  /** How often a reload has inserted it again, which each time takes over one of those. */
  reloads?: number;
  /** It was imported too, and no history has had the insert that takes that copy over. */
  isUnmatched?: boolean;
  /** `lost` is from a live chunk, without a delete. */
  place: "hot" | "lost" | "dropped";
  /** It was written to a day whose chunk had been dropped. */
  late: boolean;
  /** The most live copies that the archive has had. It may never have fewer. */
  floor: number;
  /** The most that a history has had. The archive must come to have them. */
  owed: number;
  /** Its copies in the newest history. */
  inHistory: number;
  /** The deletes that reached a history, a stranger's prune aside. The archive must come to follow them. */
  deletes: number;
  /** The copies that a backup has brought back after their deletes, which the old history may still have to apply. */
  revived?: number;
  /** Someone has put back an archive that has another number of it, and Postgres cannot know that. */
  isTakenBack?: boolean;
  /** The copies that `maintain` has deleted from the shadow at once. Whatever happens, the archive must have them. */
  pruned: number;
  /** The other columns in which the archive has had its value. */
  filled: Set<string>;
  /** It was deleted or corrected behind the mirror's back. */
  unmirrored?: boolean;
  /** An erasure has been begun on it. Whether that has reached Postgres is read off the table. */
  erasing?: boolean;
  /** It has left every tier for good. `returned` is erased, and back with a backup. */
  gone?: "erased" | "expired" | "returned";
  may: Record<Liberty, Set<Excuse>>;
}

interface Event extends Reading {
  change: string;
  xid: string;
}

export function createModel(calendar: Calendar, hasKey: boolean) {
  const accounts = new Map<string, Account>();
  const all = () => [...accounts.values()];
  const dayOf = ({ time }: Reading) => Math.floor(calendar.positionOf(time));
  const pruners = new Set<string>();
  /** Deletes that the archive may not have applied yet. */
  const unsettled = new Set<Account>();
  const ungated = new Set<number>();
  let histories = 0;
  /** What the commands that are running may do, and whether someone has confirmed the expiry of the days up to 0. */
  const licence = { restores: 0, erases: [] as string[], expires: false };

  function accountOf(tier: string, row: Reading) {
    const account = accounts.get(nameOf(row));
    demand(account, `STRAY: the ${tier} has a row that nobody wrote: ${nameOf(row)}`);
    return account;
  }

  function giveUp(account: Account, act: Excuse) {
    account.may.leave.add(act);
    account.pruned = 0;
  }

  /** Under a key, two live rows can share one only if the mirror has missed a correction. The archive has one of them. */
  function noteSharedKeys() {
    const live = all().filter(({ inHistory }) => inHistory > 0);
    for (const account of live) {
      const sharers = live.filter((each) => hasKeyOf(each, account));
      if (sharers.length > 1 && sharers.some(({ unmirrored }) => unmirrored)) account.may.leave.add("stops the mirror");
    }
  }

  return {
    all,
    dayOf,
    accountOf,
    hasKey,
    licence,
    hot: () => all().filter(({ place, alive }) => place === "hot" && alive > 0),
    /** A history has had deletes that no refresh is known to have applied, so the guard may object. */
    mayBeGuarded: () => unsettled.size > 0 || pruners.size > 0,
    wasPruned: () => pruners.size > 0,
    /** How many histories have begun. */
    histories: () => histories,

    /** Takes note of what the licence covers. */
    license() {
      for (const account of all()) {
        if (account.late && ungated.has(account.day)) account.may.linger.add("drops without the gate");
        account.erasing ||= licence.erases.includes(calendar.typed(account.time));
        if (account.erasing) giveUp(account, "erases");
        if (licence.expires && account.day <= 0 && (account.place === "dropped" || account.late))
          giveUp(account, "confirms an expiry");
      }
    },

    insert({ time, device, value }: Reading, written: number, others: Values) {
      const day = dayOf({ time, device, value });
      const account: Account = {
        ...{ time, device, value, day, others: { ...others }, older: {}, filled: new Set() },
        ...{ written, alive: written, imported: 0, floor: 0, owed: 0, inHistory: 0, deletes: 0, pruned: 0 },
        place: "hot",
        late: all().some((each) => each.place === "dropped" && each.day === day),
        may: { leave: new Set(), stay: new Set(), linger: new Set() },
      };
      accounts.set(nameOf(account), account);
      return account;
    },

    remove(account: Account, removed: number, isMirrored: boolean) {
      account.alive -= removed;
      account.unmirrored ||= !isMirrored;
      // In a late chunk, a row that the shadow has and the table lacks looks like a cold one.
      if (account.late && !isMirrored) account.may.linger.add("stops the mirror");
      unsettled.add(account);
    },

    /** Every row that has been written has a new value in this column. */
    change(column: string, value: string) {
      for (const { others, older } of all()) [older[column], others[column]] = [others[column] ?? null, value];
    },

    /** The table has no gate, and so no record of when its chunks were dropped. */
    ungate() {
      for (const { day, place } of all()) if (place === "dropped") ungated.add(day);
    },

    truncate(day: number) {
      for (const account of all().filter((each) => each.place === "hot" && each.day === day)) {
        account.place = "lost";
        account.may.linger.add("truncates");
      }
    },

    /** The operator has put lost rows back from the shadow, and with them those whose deletes it had missed. */
    putBack(table: readonly Held[]) {
      for (const account of all().filter(({ place, unmirrored }) => place === "hot" && unmirrored)) {
        const found = Math.min(copiesIn(table, account).length, account.written - account.deletes);
        account.alive = Math.max(account.alive, found);
      }
    },

    /** A stranger's transaction has deleted these from the shadow. */
    prune(xid: string, rows: readonly Reading[]) {
      pruners.add(xid);
      for (const account of rows.map((row) => accountOf("shadow", row)))
        if (account.place !== "dropped") account.may.leave.add("prunes live rows");
    },

    /** Events have reached a history, which they may have begun. */
    deliver(events: readonly Event[], begins: boolean) {
      if (begins) histories++;
      if (begins) for (const account of all()) account.inHistory = 0;
      for (const { change, xid, ...reading } of events) {
        const account = accountOf("history", reading);
        if (change === "insert" && pruners.has(xid)) account.reloads = (account.reloads ?? 0) + 1;
        account.isUnmatched &&= change !== "insert";
        account.inHistory += change === "insert" ? 1 : -1;
        account.owed = Math.max(account.owed, account.inHistory);
        const removes = change !== "insert" && !pruners.has(xid);
        if (!removes) continue;
        account.deletes++;
        unsettled.add(account);
      }
      if (hasKey) noteSharedKeys();
    },

    /** A refresh has read the newest history to its end. */
    refreshed() {
      for (const account of all()) account.revived = 0;
      for (const account of unsettled)
        if (account.written - account.deletes <= account.alive) unsettled.delete(account);
    },

    keepRemovals() {
      for (const { may, place, late } of unsettled) if (place !== "hot" || late) may.stay.add("keeps removals");
    },

    /** A run's removals are taken back, and with them any real deletes that it applied. */
    recover() {
      for (const { may, deletes } of all()) if (deletes > 0) may.stay.add("keeps removals");
    },

    /** Overwritten versions can no longer be drained. */
    vacuum() {
      for (const account of all()) account.owed = Math.max(account.floor, account.inHistory);
      for (const account of unsettled) {
        account.deletes = 0;
        if (account.place === "dropped" || account.late) account.may.linger.add("vacuums");
      }
    },

    /** The archive now has only these rows. It must still get what the newest history has. */
    giveUpArchive(left: readonly Held[]) {
      pruners.add("an archive without its seals takes a pass's prune for a stranger's");
      for (const account of all()) {
        const found = copiesIn(left, account).length;
        const floor = Math.min(found, account.alive);
        const [pruned, imported] = [Math.min(found, account.pruned), Math.min(found, account.imported)];
        Object.assign(account, {
          isTakenBack: floor < Math.min(account.floor, account.alive) || found > account.alive + imported,
          floor,
          owed: Math.max(floor, account.inHistory),
          pruned,
          imported,
          filled: new Set(),
        });
        if (account.gone) account.gone = account.gone === "expired" ? undefined : "returned";
        if (account.deletes === 0 && found <= account.alive) continue;
        unsettled.add(account);
        if (account.place === "dropped" || account.late) account.may.stay.add("gives up the archive");
      }
    },

    /** Returns what notes that Postgres has been put back to how it is now, with these rows in its shadow. */
    backUpDatabase(shadow: readonly Held[]) {
      const saved = new Map(all().map((account) => [account, { place: account.place, alive: account.alive }]));
      return () => {
        for (const account of all()) {
          const then = saved.get(account) ?? (account.day < 0 ? { place: "dropped" } : { place: "hot", alive: 0 });
          if (account.gone) account.gone = account.gone === "expired" ? undefined : "returned";
          // Its correction was still queued then, so the new history has the key's earlier row first.
          const isQueued =
            hasKey && copiesIn(shadow, account).length === 0 && shadow.some((row) => hasKeyOf(row, account));
          if (isQueued && account.alive > 0) Object.assign(account, { floor: 0, owed: 0, revived: account.alive });
          if (then.place === account.place && then.alive === account.alive) continue;
          const floor = account.may.leave.size > 0 ? 0 : Math.min(account.floor, account.alive);
          const revived = Math.min(account.deletes, Math.max(Number(then.alive) - account.alive, 0)) || 0;
          Object.assign(account, then, { floor, owed: floor, deletes: 0, pruned: 0, revived });
          account.may.linger.add("gives up the database");
        }
      };
    },

    /** Postgres has no rows at all, and an empty chunk for each day from 0. */
    loseDatabase() {
      for (const account of all()) {
        account.place = account.day < 0 ? "dropped" : "lost";
        account.may.linger.add("gives up the database");
      }
    },
  };
}

export type Model = ReturnType<typeof createModel>;
