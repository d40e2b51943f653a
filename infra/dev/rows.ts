import { groupOf } from "../../shared/queue/message.ts";
import type { PassSubject, PassSummary } from "./protocol.ts";

/** One row of the live table: a key and its latest pass. */
export interface Row extends PassSubject {
  passes: number;
  last?: PassSummary | undefined;
  /** The epoch time at which its running pass called the controller. */
  runningSince?: number | undefined;
}

const idOf = ({ key }: PassSubject): string => groupOf(key);

/** The rows of the live table, kept up to date from the start and end of each pass. */
export class RowStore {
  #rows = new Map<string, Row>();
  /** The rows from earlier starts, for their counts and last states. */
  #earlier = new Map<string, Row>();

  get rows(): Row[] {
    return [...this.#rows.values()];
  }

  began(subject: PassSubject, now: number): void {
    this.#rowOf(subject).runningSince = now;
  }

  ended(pass: PassSummary): void {
    const row = this.#rowOf(pass);
    row.passes++;
    row.runningSince = undefined;
    if (pass.outcome === "skipped") {
      this.#rows.delete(idOf(pass));
      this.#earlier.delete(idOf(pass));
    } else if (pass.outcome !== "again") {
      row.last = pass;
    }
  }

  /** Clears the running passes and timers, which end with the app's process. */
  clearActivity(): void {
    for (const row of this.#rows.values()) {
      row.runningSince = undefined;
      if (row.last) row.last = { ...row.last, next: undefined };
    }
  }

  /** Hides every row. After a restart, each object that still exists gets a pass, which brings its row back. */
  restart(): void {
    this.clearActivity();
    this.#earlier = new Map([...this.#earlier, ...this.#rows]);
    this.#rows = new Map();
  }

  #rowOf({ key, kind, shared }: PassSubject): Row {
    const id = idOf({ key, kind, shared });
    const row = this.#rows.get(id) ?? { passes: 0, ...this.#earlier.get(id), key, kind, shared };
    this.#rows.set(id, row);
    return row;
  }
}
