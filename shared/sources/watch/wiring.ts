import type { ObjectMeta } from "../../kube/types.ts";
import type { Change } from "./entry.ts";
import type { Outbox } from "./outbox.ts";
import type { Plan } from "./plan.ts";
import type { Stream, StreamOptions } from "./stream.ts";

/** What the parts of one watcher share. */
export interface Wiring extends StreamOptions {
  plan: Plan;
  outbox: Outbox;
  /** Whether passes may run in a process with another build. */
  split: boolean;
}

export function changeOf(stream: Stream, { uid, resourceVersion }: ObjectMeta, { plan }: Wiring): Change {
  return { stream: stream.id, id: `${uid} ${resourceVersion} ${plan.build}` };
}
