import type { Queue } from "../../queue/queue.ts";
import { pause } from "../../util/alarm.ts";

/** How many wake-ups bulk may leave waiting on the queue, which is the most that a change then waits behind. */
const TARGET_DEPTH = 200;
/** What goes out each second even while the queue stays deep, so that a flood of changes cannot starve a resync. */
const TRICKLE = 10;
/** The shortest and longest waits for room. Between them it goes by how long the last one took. */
const [SHORTEST, LONGEST] = [20, 1000];

/** Feeds bulk wake-ups to SQS as fast as workers take them, since SQS has no lower lane to put them in. */
export class Pacer {
  /** How many may be sent now. */
  allowance = TARGET_DEPTH;
  readonly #queue: Pick<Queue, "depth">;
  #looking = false;
  #waited = 0;

  constructor(queue: Pick<Queue, "depth">) {
    this.#queue = queue;
  }

  spend(count: number): void {
    this.allowance -= count;
  }

  /** Calls `resume` once there is an allowance again. While it looks, further calls are absorbed. */
  whenRoom(signal: AbortSignal, resume: () => unknown): void {
    if (this.#looking || signal.aborted) return;
    this.#looking = true;
    void this.#look(signal).then((room) => {
      [this.allowance, this.#looking] = [room, false];
      resume();
    });
  }

  async #look(signal: AbortSignal): Promise<number> {
    let until = Math.max(this.#waited / 2, SHORTEST);
    for (this.#waited = 0; this.#waited < LONGEST; until = Math.min(until * 2, LONGEST)) {
      await pause(until - this.#waited, signal);
      this.#waited = until;
      if (signal.aborted) return 0;
      const depths = await this.#queue.depth().catch(() => undefined);
      const room = TARGET_DEPTH - (depths?.get("") ?? TARGET_DEPTH);
      if (room >= TARGET_DEPTH / 4) return room;
    }
    return TRICKLE;
  }
}
