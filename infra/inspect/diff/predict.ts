import { randomBytes, randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { isApiError } from "../../../shared/kube/errors.ts";
import type { ApiRequest, Transport } from "../../../shared/kube/transport.ts";
import type { KubeObject, ManagedFields } from "../../../shared/kube/types.ts";
import { mergeApply } from "../../../shared/reconcile/children/merge.ts";
import { allocatedFields } from "../../../shared/reconcile/children/refusals.ts";
import { repairManager } from "../../../shared/reconcile/children/repair.ts";
import { mergePatchBetween } from "../../../shared/reconcile/common/field-sets.ts";
import { type JsonObject, toJson } from "../../../shared/util/json.ts";
import { jsonPatched, mergePatched } from "./patches.ts";
import { type Place, pathTo } from "./place.ts";
import { afterApply } from "./reapply.ts";

// The server answers each dry run from what it has stored, and knows nothing of the ones before it.
// These functions work out what a write would have given had those been real.

/** One object, as it was first read and as the writes so far would have left it. */
export interface Entry {
  readonly place: Place;
  readonly live: KubeObject | undefined;
  current: KubeObject | undefined;
  /** The object's last version, if removing its last finalizer would delete it. */
  finalized?: KubeObject;
  /** Where the prediction falls short of a dry run. */
  readonly notes: Set<string>;
}

export interface Write {
  transport: Transport;
  request: ApiRequest;
  subresource: string | undefined;
  entry: Entry;
  /** The other objects that would have been created by now. */
  created: Place[];
}

export const isApply = ({ contentType }: ApiRequest): boolean => contentType === "application/apply-patch+yaml";

/** The object that an apply would create. */
export async function predictCreate({ transport, request, entry, created }: Write): Promise<KubeObject> {
  const { place, live, notes } = entry;
  const given = request.body as KubeObject;
  const { name, namespace } = given.metadata;
  const inNewNamespace = created.some((other) => other.plural === "namespaces" && other.name === namespace);
  // The dry run needs a free name in a namespace that exists, so it may use others and rename the reply.
  const alias = live || inNewNamespace ? `${name.slice(0, Math.max(name.length - 8, 1))}${randomHex()}` : name;
  const standIn = { name: alias, namespace: inNewNamespace ? "default" : namespace };
  // No object has resourceVersion 1, so this can only create.
  const metadata = { ...given.metadata, ...standIn, uid: undefined, resourceVersion: "1" };
  try {
    const path = pathTo({ ...place, ...standIn });
    const reply = await transport.request<KubeObject>({ ...request, path, body: { ...given, metadata } });
    if (inNewNamespace) notes.add("its namespace does not exist yet, so it was checked in the default one");
    const renamed = JSON.stringify(reply).replaceAll(alias, () => JSON.stringify(name).slice(1, -1));
    return withMetadata(JSON.parse(renamed), { namespace });
  } catch (error) {
    if (!isApiError(error)) throw error;
    error.message = error.message.replaceAll(alias, () => name);
    const dependency = created.find((other) => error.message.includes(`"${other.name}" not found`));
    if (live && allocatedFields(error).length > 0) {
      notes.add(
        "the API server cannot check it while the old one holds its ports or addresses, so it is shown as sent",
      );
    } else if (isApiError(error, 403, 404) && (inNewNamespace || dependency)) {
      notes.add(`the API server cannot check it until ${dependency?.name ?? namespace} exists, so it is shown as sent`);
    } else {
      throw error;
    }
    const managedFields = [{ manager: String(request.query?.fieldManager), operation: "Apply" }];
    return withMetadata(given, { uid: randomUUID(), creationTimestamp: new Date().toISOString(), managedFields });
  }
}

/** What an apply or a patch would make of `current`. */
export async function predictUpdate(write: Write, current: KubeObject): Promise<KubeObject> {
  const { transport, request, subresource, entry } = write;
  const stored = entry.live?.metadata.uid === current.metadata.uid ? entry.live : undefined;
  const manager = String(request.query?.fieldManager);
  if (!isApply(request)) {
    const { body } = request;
    const wanted = Array.isArray(body) ? jsonPatched(current, body) : (mergePatched(current, body) as KubeObject);
    if (stored) return dryRunAllChanges(write, stored, current, wanted);
    entry.notes.add("it does not exist yet, so the API server has not checked the patch to it");
    return subresource ? { ...current, status: wanted.status } : wanted;
  }
  if (!stored) return afterApply(current, await predictCreate(write), manager);

  // With no resourceVersion, nobody's edit can cause a conflict. The reply says which version it started from.
  const body = withMetadata(request.body as KubeObject, { resourceVersion: undefined });
  let reply: KubeObject;
  try {
    reply = await transport.request<KubeObject>({ ...request, body, accept: undefined });
  } catch (error) {
    if (current === stored || !isApiError(error, 422) || subresource) throw error;
    // The server merged with the stored object, and an earlier write may have removed what made that invalid.
    const { metadata, ...content } = mergeApply(current, body, manager).merged;
    const { apiVersion, kind, status } = current;
    const merged = withMetadata(
      { apiVersion, kind, status, ...content, metadata: current.metadata },
      metadata as object,
    );
    return dryRunAllChanges(write, stored, current, merged);
  }
  if (current === stored && sameVersion(reply, stored)) return reply;
  return dryRunAllChanges(write, stored, current, afterApply(current, reply, manager, subresource));
}

/** Sends all that would have changed as one patch, so that the server validates and defaults the sum of the writes. */
async function dryRunAllChanges(
  write: Write,
  stored: KubeObject,
  current: KubeObject,
  wanted: KubeObject,
): Promise<KubeObject> {
  const { transport, request, subresource } = write;
  const writable = ({ metadata, ...content }: KubeObject): JsonObject => {
    const { labels, annotations, finalizers, ownerReferences } = metadata;
    if (subresource) return { status: content.status };
    return { ...content, metadata: { labels, annotations, finalizers, ownerReferences } };
  };
  const reply = await transport.request<KubeObject>({
    ...request,
    accept: undefined,
    query: { fieldManager: request.query?.fieldManager },
    contentType: "application/merge-patch+json",
    body: mergePatchBetween(writable(stored), writable(wanted)),
  });
  // The reply includes someone else's newer edit, which must not be shown as ours.
  if (!sameVersion(reply, stored)) return wanted;
  const isFirstWrite =
    current === stored && isDeepStrictEqual(wanted.metadata.managedFields, stored.metadata.managedFields);
  const managedFields = isFirstWrite ? reply.metadata.managedFields : withRepairRecord(wanted, reply, request);
  if (subresource) return withMetadata({ ...current, status: reply.status }, { managedFields });
  const status = isDeepStrictEqual(reply.status, stored.status) ? current.status : reply.status;
  return withMetadata({ ...reply, status }, { managedFields, deletionTimestamp: current.metadata.deletionTimestamp });
}

/** The managedFields of `wanted`. The apply that follows a repair needs the repair's record, which only `reply` has. */
function withRepairRecord(wanted: KubeObject, reply: KubeObject, request: ApiRequest): ManagedFields[] | undefined {
  const { managedFields } = wanted.metadata;
  const manager = String(request.query?.fieldManager);
  const record = reply.metadata.managedFields?.find((entry) => entry.manager === manager);
  return record && manager.endsWith(repairManager("")) ? [...(managedFields ?? []), record] : managedFields;
}

/** What a delete would leave of `current`: nothing, or an object that is terminating. */
export async function predictDelete(write: Write, current: KubeObject): Promise<KubeObject | undefined> {
  const { transport, request, entry } = write;
  const { uid, finalizers = [] } = current.metadata;
  const body = { ...(request.body as object), preconditions: { uid } };
  const isStored = entry.live?.metadata.uid === uid;
  const reply = isStored ? await transport.request<Partial<KubeObject>>({ ...request, body }) : {};
  const storedFinalizers = entry.live?.metadata.finalizers ?? [];
  const added = reply.metadata?.finalizers?.filter((finalizer) => !storedFinalizers.includes(finalizer)) ?? [];
  const terminating = withMetadata(current, {
    finalizers: finalizers.length + added.length > 0 ? [...finalizers, ...added] : undefined,
    deletionTimestamp: new Date().toISOString(),
    deletionGracePeriodSeconds: gracePeriodOf(reply),
  });
  return staysTerminating(terminating) ? terminating : undefined;
}

/** Whether anything keeps an object that is being deleted. */
export function staysTerminating(object: KubeObject): boolean {
  return Boolean(object.metadata.finalizers?.length || gracePeriodOf(object)) || object.kind === "Namespace";
}

export function withMetadata(object: KubeObject, changes: object): KubeObject {
  return toJson({ ...object, metadata: { ...object.metadata, ...changes } });
}

function gracePeriodOf({ metadata }: Partial<KubeObject>): unknown {
  return (metadata as JsonObject | undefined)?.deletionGracePeriodSeconds;
}

const randomHex = (): string => randomBytes(4).toString("hex");

function sameVersion(one: KubeObject, other: KubeObject): boolean {
  return one.metadata.resourceVersion === other.metadata.resourceVersion;
}
