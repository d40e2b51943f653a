import type { ObjectMeta } from "../../kube/types.ts";
import type { Message } from "../../queue/message.ts";
import type { Plan } from "./plan.ts";
import type { Stream, StreamOptions } from "./stream.ts";

/** What the listeners of one watcher share. */
export interface WatchContext extends StreamOptions {
  plan: Plan;
  /** Wakes a key for the write that left an object as `meta`, after `delay` milliseconds. */
  wakeForChange(message: Message, stream: Stream, meta: ObjectMeta, delay?: number): void;
  /** Wakes a key as one of a whole list. `thisBuild` asks that the watcher's own build run the pass. */
  wakeInBulk(message: Message, thisBuild: boolean): void;
}
