import type { EventInput } from "../../define/context.ts";
import type { Identity } from "../../define/identity.ts";
import type { Api } from "../../kube/api.ts";
import { isApiError } from "../../kube/errors.ts";
import { EVENT, type KubeObject } from "../../kube/types.ts";
import { hash } from "../../util/hash.ts";
import { truncate } from "../../util/text.ts";
import { legalReason } from "./conditions.ts";

export interface PassEvent extends Omit<EventInput, "once"> {
  /** Record it only if no event with this reason and topic exists. Otherwise a repeat counts in a series. */
  onceFor?: unknown[] | undefined;
  annotations?: Record<string, string>;
}

/** Records an event, or counts it in the series of an earlier one. */
export async function recordEvent(api: Api, identity: Identity, object: KubeObject, event: PassEvent): Promise<void> {
  const { name, namespace, uid } = object.metadata;
  const { type = "Normal", onceFor } = event;
  const address = eventAddress(identity, object, event);
  // An eventTime must be written with microseconds.
  const now = new Date().toISOString().replace("Z", "000Z");

  if (onceFor && (await api.get(EVENT, address))) return;
  try {
    await api.create(EVENT, address.namespace, {
      metadata: { ...address, annotations: event.annotations },
      regarding: { apiVersion: object.apiVersion, kind: object.kind, namespace, name, uid },
      eventTime: now,
      action: "Reconcile",
      reportingController: `kubelatch.dev/${identity.label}`,
      reportingInstance: identity.label,
      type,
      reason: legalReason(event.reason),
      note: noteOf(event),
    });
  } catch (error) {
    if (!isApiError(error, 409)) throw error;
    if (onceFor) return;
    const existing = await api.get<{ series?: { count: number } }>(EVENT, address);
    if (!existing) return;
    const count = (existing.series?.count ?? 1) + 1;
    await api.patch(EVENT, address, { series: { count, lastObservedTime: now } });
  }
}

/** An event's name derives from its content, so stateless passes recognise a repeat. */
export function eventAddress(
  identity: Identity,
  { metadata }: KubeObject,
  event: PassEvent,
): { namespace: string; name: string } {
  const { type = "Normal", reason, onceFor } = event;
  const nameParts = metadata.name.toLowerCase().match(/[a-z0-9]+/g) ?? ["object"];
  const id = hash(metadata.uid, identity.manager, type, legalReason(reason), onceFor ?? noteOf(event)).slice(0, 16);
  return { namespace: metadata.namespace ?? "default", name: `${nameParts.join("-").slice(0, 200)}${id}` };
}

function noteOf({ message }: PassEvent): string {
  return truncate(String(message), 1024);
}
