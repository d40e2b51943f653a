import { type Address, type Api, metadataOnly, pathOf } from "../../shared/kube/api.ts";
import { isApiError } from "../../shared/kube/errors.ts";
import { apiVersionOf, type Kind, type KubeObject } from "../../shared/kube/types.ts";

import { isPaused, PAUSED_ANNOTATION } from "../../shared/reconcile/paused.ts";

export interface Query {
  /** Every namespace unless given. */
  namespace?: string | undefined;
  labels?: string | undefined;
  fields?: string | undefined;
  metadataOnly?: boolean;
  /** Where the page before this one ended. */
  after?: string | undefined;
}

interface Reply {
  items?: object[] | null;
  rows?: { cells: unknown[] }[] | null;
  metadata?: { continue?: string };
}

const TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1";
/** Unlike `metadataOnly`, this does not let the server fall back on the whole object. */
const METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const PAGE_SIZE = 500;
const LIST_TIMEOUT = 10_000;

export const isSecret = ({ group, plural }: Kind): boolean => group === "" && plural === "secrets";

/** A field selector for one value, which may hold the selector's own punctuation. */
export const fieldIs = (field: string, value: string): string => `${field}=${value.replace(/[\\,=]/g, "\\$&")}`;

/**
 * One page of a list, and where the next begins. Secrets come as names alone, with no uid: even their metadata can
 * hold their values, in kubectl's last-applied annotation.
 */
export async function readPage<T = KubeObject>(
  api: Api,
  kind: Kind,
  { namespace, labels, fields, after, ...query }: Query,
): Promise<{ items: T[]; next: string | undefined }> {
  const secret = isSecret(kind);
  let accept: string | undefined;
  if (secret) accept = TABLE;
  else if (query.metadataOnly) accept = metadataOnly("PartialObjectMetadataList");
  const reply = await api.transport.request<Reply>({
    method: "GET",
    path: pathOf(kind, { namespace }),
    query: {
      limit: PAGE_SIZE,
      continue: after,
      labelSelector: labels,
      fieldSelector: fields,
      includeObject: secret ? "None" : undefined,
    },
    accept,
    signal: AbortSignal.timeout(LIST_TIMEOUT),
  });
  const found = secret ? reply.rows?.map(({ cells }) => ({ metadata: { name: cells[0], namespace } })) : reply.items;
  const items = (found ?? []).map((item) => ({ ...item, apiVersion: apiVersionOf(kind), kind: kind.kind }) as T);
  return { items, next: reply.metadata?.continue || undefined };
}

/** Reads only a Secret's metadata. Annotations can hold its values, so all but the paused annotation are dropped. */
export async function readSecretMetadata(api: Api, kind: Kind, address: Address): Promise<KubeObject | undefined> {
  try {
    const path = pathOf(kind, address);
    const reply = await api.transport.request<KubeObject>({ method: "GET", path, accept: METADATA });
    const { annotations: _annotations, ...rest } = reply.metadata;
    const metadata = isPaused(reply) ? { ...rest, annotations: { [PAUSED_ANNOTATION]: "true" } } : rest;
    return { apiVersion: apiVersionOf(kind), kind: kind.kind, metadata };
  } catch (error) {
    if (isApiError(error, 404)) return undefined;
    throw error;
  }
}
