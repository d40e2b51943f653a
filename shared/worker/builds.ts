import type { Message, WatcherStamp } from "../queue/message.ts";

/** How long a wake-up waits for the build that it names. Then the upgrade is taken to have been rolled back. */
const BUILD_PATIENCE = 3_600_000;
/** A watcher that has sent nothing for this long may have gone, so one that started before it counts again. */
const WATCHER_SILENCE = 300_000;

/**
 * Decides which build of the app must have the last pass on a key, while workers of two builds share a queue.
 * That is the build of the watcher that started last, which is also right for a rollback.
 */
export class BuildPolicy {
  readonly #own: string;
  #newest: (WatcherStamp & { heardAt: number }) | undefined;

  constructor(own: string) {
    this.#own = own;
  }

  /** Must be told of every message. */
  notice({ watcher, since }: Message): void {
    // A message that has been going round says nothing of who is watching now.
    if (!watcher || since !== undefined) return;
    const newest = this.#newest;
    const superseded = newest && watcher.startedAt < newest.startedAt && Date.now() - newest.heardAt < WATCHER_SILENCE;
    if (!superseded) this.#newest = { ...watcher, heardAt: Date.now() };
  }

  /** Whether the message must be left for a worker of the build that it names. */
  mustWait(message: Message): boolean {
    const { since = Date.now() } = message;
    return this.#namesAnother(message) && Date.now() - since < BUILD_PATIENCE;
  }

  /**
   * The build that must repeat this message's pass, if it is not ours. The pass runs here first, so that an edit is
   * not held up while only our build has workers.
   */
  repeatOn(message: Message): string | undefined {
    const wanted = this.#newest?.build;
    // A message that still names another build has waited for it in vain, and asking again would never end.
    return wanted === this.#own || this.#namesAnother(message) ? undefined : wanted;
  }

  #namesAnother({ build }: Message): boolean {
    return build !== undefined && build !== this.#own;
  }
}
