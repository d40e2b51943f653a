import type { ObjectMeta } from "../kube/types.ts";
import type { Change, Outbox } from "./outbox.ts";
import type { Plan } from "./plan.ts";
import type { Stream, StreamOptions } from "./stream.ts";

/** What the parts of one watcher share. */
export interface Wiring extends StreamOptions {
  plan: Plan;
  outbox: Outbox;
}

export function changeOf(stream: Stream, { uid, resourceVersion }: ObjectMeta, { plan }: Wiring): Change {
  return { stream: `${stream.name} ${stream.source.selector ?? ""}`, id: `${uid} ${resourceVersion} ${plan.build}` };
}
