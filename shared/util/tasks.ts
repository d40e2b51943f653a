import { waitAtMost } from "./alarm.ts";

/** Promises that are still running. None of them may reject. */
export class Tasks {
  readonly #running = new Set<Promise<void>>();
  #onFinish: (() => void) | undefined;

  get size(): number {
    return this.#running.size;
  }

  add(task: Promise<unknown>): void {
    const tracked = task.then(() => {
      this.#running.delete(tracked);
      this.#onFinish?.();
    });
    this.#running.add(tracked);
  }

  /** Resolves once at most `size` tasks are running, or after `timeout` milliseconds. One caller may wait at a time. */
  async atMost(size: number, timeout?: number): Promise<void> {
    if (this.size <= size) return;
    const room = new Promise<void>((resolve) => {
      this.#onFinish = () => {
        if (this.size <= size) resolve();
      };
    });
    await (timeout === undefined ? room : waitAtMost(timeout, room));
  }

  /** Resolves once none is running, those that are added meanwhile included. */
  async finished(): Promise<void> {
    while (this.size > 0) await Promise.all(this.#running);
  }
}
