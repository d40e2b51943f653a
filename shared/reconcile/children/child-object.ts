import type { Ownership } from "../../define/context.ts";
import { TerminalError } from "../../define/errors.ts";
import {
  APPLIED_ANNOTATION,
  CONTROLLER_LABEL,
  type Identity,
  OWNER_ANNOTATION,
  OWNER_LABEL,
} from "../../define/identity.ts";
import type { InputMeta } from "../../define/resource.ts";
import type { Kind, KubeObject, OwnerReference } from "../../kube/types.ts";
import { hash } from "../../util/hash.ts";
import { isObject, type JsonObject, toJson } from "../../util/json.ts";
import { formatKey } from "../common/outcome.ts";

/** A child as it is sent. */
export type Child = JsonObject & { metadata: InputMeta };

export function ownerLabels(identity: Identity, owner: KubeObject): Record<string, string> {
  return { [CONTROLLER_LABEL]: identity.label, [OWNER_LABEL]: owner.metadata.uid };
}

export function ownerReferenceTo({ apiVersion, kind, metadata }: KubeObject): OwnerReference {
  return { apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true, blockOwnerDeletion: true };
}

/** Places, labels and marks as owned what a controller gave. */
export function prepareChild(
  kind: Kind,
  input: unknown,
  identity: Identity,
  owner: KubeObject,
  { ownerReference = true }: Ownership,
): Child {
  if (!isObject(input) || !isObject(input.metadata) || !input.metadata.name) {
    throw invalid(`a child ${kind.kind} needs metadata.name, the same on every pass`);
  }
  const { apiVersion: _apiVersion, kind: _kind, status: _status, ...given } = toJson(input as Child);
  const { name, labels, annotations, finalizers } = given.metadata;
  const { uid } = owner.metadata;
  const namespace = namespaceOf(kind, given.metadata, owner, ownerReference);
  const references = (given.metadata.ownerReferences ?? []).filter((reference) => reference.uid !== uid);
  if (ownerReference) references.push(ownerReferenceTo(owner));

  const secret = kind.kind === "Secret" && !kind.group;
  const content = secret ? withoutStringData(given) : given;
  const metadata = {
    name,
    namespace,
    labels: { ...labels, ...ownerLabels(identity, owner) },
    finalizers: finalizers?.length ? finalizers : undefined,
    ownerReferences: references.length > 0 ? references : undefined,
  };
  // The input may be a reading of the child, so the hash covers only what is sent, and never the last hash.
  const { [APPLIED_ANNOTATION]: _applied, [OWNER_ANNOTATION]: _owner, ...theirs } = annotations ?? {};
  const notes = {
    ...theirs,
    [OWNER_ANNOTATION]: ownerReference ? undefined : formatKey(owner.metadata),
    // The server normalises nothing in a Secret, and a hash of one would let its values be guessed.
    [APPLIED_ANNOTATION]: secret ? undefined : hash(sorted(toJson({ ...content, metadata, theirs }))),
  };
  const noted = Object.values(notes).some((note) => note !== undefined);
  return toJson({ ...content, metadata: { ...metadata, annotations: noted ? notes : undefined } }) as Child;
}

/** The same value, with its fields in one order. */
function sorted(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sorted);
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.keys(value)
      .sort()
      .map((field) => [field, sorted(value[field])]),
  );
}

function namespaceOf(
  kind: Kind,
  { name, namespace }: InputMeta,
  owner: KubeObject,
  referenced: boolean,
): string | undefined {
  const home = owner.metadata.namespace;
  const place = kind.scope === "Cluster" ? undefined : namespace || home;
  if (kind.scope === "Namespaced" && !place) {
    throw invalid(`${kind.kind} ${name} needs metadata.namespace, as its owner is a cluster-scoped ${owner.kind}`);
  }
  if (referenced && home && place !== home) {
    throw invalid(
      `${kind.kind} ${formatKey({ namespace: place, name })} cannot have an owner in namespace ${home}. Pass { ownerReference: false }, and delete it in finalize`,
    );
  }
  return place;
}

/** `stringData` is write-only, so a key left out of it later would stay in the Secret. */
function withoutStringData({ stringData, ...secret }: JsonObject): JsonObject {
  if (!isObject(stringData) || Object.keys(stringData).length === 0) return secret;
  const encoded = Object.entries(stringData).map(([key, text]) => [key, Buffer.from(String(text)).toString("base64")]);
  return { ...secret, data: { ...(secret.data as object), ...Object.fromEntries(encoded) } };
}

function invalid(message: string): Error {
  return new TerminalError("InvalidChild", message);
}
