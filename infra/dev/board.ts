import { groupOf } from "../../shared/queue/message.ts";
import type { PassEnd, Subject } from "./protocol.ts";

/** One key, as its passes have left it. */
export interface Row extends Subject {
  passes: number;
  last?: PassEnd | undefined;
  /** The epoch time at which its running pass called the controller. */
  runningSince?: number | undefined;
}

const idOf = ({ key }: Subject): string => groupOf(key);

/** The table's contents. */
export class Board {
  #rows = new Map<string, Row>();
  /** The rows from earlier starts, for their counts and last states. */
  #earlier = new Map<string, Row>();

  get rows(): Row[] {
    return [...this.#rows.values()];
  }

  began(subject: Subject, now: number): void {
    this.#rowOf(subject).runningSince = now;
  }

  ended(pass: PassEnd): void {
    const row = this.#rowOf(pass);
    row.passes++;
    row.runningSince = undefined;
    if (pass.outcome === "skipped") for (const rows of [this.#rows, this.#earlier]) rows.delete(idOf(pass));
    else if (pass.outcome !== "again") row.last = pass;
  }

  /** The app's process has gone, and its passes and timers with it. */
  halt(): void {
    for (const row of this.#rows.values()) {
      row.runningSince = undefined;
      if (row.last) row.last = { ...row.last, next: undefined };
    }
  }

  /** Every object that still exists is about to get a pass, which brings its row back. */
  restart(): void {
    this.halt();
    [this.#earlier, this.#rows] = [new Map([...this.#earlier, ...this.#rows]), new Map()];
  }

  #rowOf({ key, kind, shared }: Subject): Row {
    const id = idOf({ key, kind, shared });
    const row = this.#rows.get(id) ?? { passes: 0, ...this.#earlier.get(id), key, kind, shared };
    this.#rows.set(id, row);
    return row;
  }
}
