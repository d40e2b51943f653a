import type { Kind, KubeObject } from "../../../shared/kube/types.ts";
import { fieldIs } from "../listing.ts";
import type { ListCache } from "./list-cache.ts";

export interface EventSummary {
  /** `Kind/name` of the object that it is about. */
  about: string;
  type: string;
  reason: string;
  message: string;
  count: number;
  /** When it last happened. */
  time: string;
}

export interface CoreEvent extends KubeObject, Partial<Pick<EventSummary, "type" | "reason" | "message" | "count">> {
  reportingComponent?: string;
  reportingInstance?: string;
  series?: { count?: number; lastObservedTime?: string };
  lastTimestamp?: string | null;
  eventTime?: string | null;
}

/** The core API shows the events of both APIs, and every viewer's role may read it. */
const CORE_EVENT: Kind = { group: "", version: "v1", kind: "Event", plural: "events", scope: "Namespaced" };

export const byTime = (one: EventSummary, other: EventSummary): number => Date.parse(one.time) - Date.parse(other.time);

/** When an event last happened. */
export function timeOf({ series, lastTimestamp, eventTime, metadata }: CoreEvent): string {
  return series?.lastObservedTime ?? lastTimestamp ?? eventTime ?? metadata.creationTimestamp;
}

/** An object's events, oldest first. Those of an earlier object with the same name are left out. */
export async function eventsOf(lists: ListCache, { kind, metadata }: KubeObject): Promise<CoreEvent[]> {
  const fields = metadata.uid
    ? fieldIs("involvedObject.uid", metadata.uid)
    : `${fieldIs("involvedObject.kind", kind)},${fieldIs("involvedObject.name", metadata.name)}`;
  const events = await lists.list<CoreEvent>(CORE_EVENT, { namespace: metadata.namespace ?? "default", fields });
  return [...(events ?? [])].sort((one, other) => Date.parse(timeOf(one)) - Date.parse(timeOf(other)));
}

export function summarize({ kind, metadata }: KubeObject, event: CoreEvent): EventSummary {
  const { type = "Normal", reason = "", message = "" } = event;
  const count = event.series?.count ?? event.count ?? 1;
  return { about: `${kind}/${metadata.name}`, type, reason, message, count, time: timeOf(event) };
}
