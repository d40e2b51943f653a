import type { SyncOptions } from "../../define/context.ts";
import { invalidChild } from "../../define/errors.ts";
import { APPLIED_ANNOTATION, CONTROLLER_LABEL, OWNER_ANNOTATION, OWNER_LABEL } from "../../define/identity.ts";
import type { InputMeta } from "../../define/resource.ts";
import { type Kind, type KubeObject, NOT_CONTENT, type OwnerReference, withMetadata } from "../../kube/types.ts";
import { hash } from "../../util/hash.ts";
import {
  filterFields,
  isEmpty,
  isObject,
  type JsonObject,
  mapFields,
  omit,
  toJson,
  unlessEmpty,
} from "../../util/json.ts";
import { formatKey } from "../common/outcome.ts";
import { type Path, parsePaths, withoutPaths } from "./leave.ts";
import type { Parent } from "./parent.ts";

/** A child as it is sent. */
export type Child = JsonObject & { metadata: InputMeta };

/** A child that a controller has asked for. */
export interface Desired {
  kind: Kind;
  child: Child;
  /** The paths that keep their live value. */
  leave: Path[];
}

export const isSecret = (kind: Kind): boolean => kind.kind === "Secret" && !kind.group;

export function ownerLabels({ identity, owner }: Parent): Record<string, string> {
  return { [CONTROLLER_LABEL]: identity.label, [OWNER_LABEL]: owner.metadata.uid };
}

export function ownerReferenceTo({ apiVersion, kind, metadata }: KubeObject): OwnerReference {
  return { apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true, blockOwnerDeletion: true };
}

/** The owner references of `child` to anything but `owner`. */
export function referencesToOthers(child: Child | KubeObject, owner: KubeObject): OwnerReference[] | undefined {
  return child.metadata.ownerReferences?.filter(({ uid }) => uid !== owner.metadata.uid);
}

/** Gives a controller's input its namespace, our labels and annotations, and its owner reference. */
export function prepareChild(
  parent: Parent,
  kind: Kind,
  input: unknown,
  { ownerReference = true, leave: paths = [] }: SyncOptions,
): Desired {
  if (!isObject(input) || !isObject(input.metadata) || !input.metadata.name) {
    throw invalidChild(`a child ${kind.kind} needs metadata.name, the same on every pass`);
  }
  const given = omit(toJson(input), NOT_CONTENT) as Child;
  const { owner } = parent;
  const { name, labels, finalizers } = given.metadata;
  const references = referencesToOthers(given, owner) ?? [];
  if (ownerReference) references.push(ownerReferenceTo(owner));
  const metadata = {
    name,
    namespace: namespaceOf(kind, given.metadata, owner, ownerReference),
    labels: { ...labels, ...ownerLabels(parent) },
    finalizers: finalizers?.length ? finalizers : undefined,
    ownerReferences: unlessEmpty(references),
  };

  let content: JsonObject = given;
  let leave = parsePaths(paths, given);
  if (isSecret(kind)) {
    content = withoutStringData(given);
    leave = leave.map((path) => (path[0] === "stringData" ? path.with(0, "data") : path));
  }
  // The input may be a reading of the child, so our own annotations in it are dropped.
  const theirs = omit(given.metadata.annotations ?? {}, [APPLIED_ANNOTATION, OWNER_ANNOTATION]);
  const unhashed = { ...content, metadata: { ...metadata, annotations: theirs } } as Child;
  const annotations = toJson({
    ...theirs,
    [OWNER_ANNOTATION]: ownerReference ? undefined : formatKey(owner.metadata),
    // The server normalises nothing in a Secret, and a hash of one would let its values be guessed.
    [APPLIED_ANNOTATION]: isSecret(kind) ? undefined : hashOf(withoutPaths(unhashed, leave)),
  });
  const child = toJson(withMetadata(unhashed, { annotations: unlessEmpty(annotations) }));
  return { kind, child, leave };
}

/** The hash is stored on children, so the shape that is hashed never changes. */
function hashOf({ metadata: { annotations = {}, ...metadata }, ...content }: Child): string {
  return hash(sorted(toJson({ ...content, metadata, theirs: annotations })));
}

/** Whether `live` carries the hash of `child`, which means that `child` is what was last applied to it. */
export function hasHashOf(child: Child, live: KubeObject): boolean {
  const applied = child.metadata.annotations?.[APPLIED_ANNOTATION];
  return applied !== undefined && applied === live.metadata.annotations?.[APPLIED_ANNOTATION];
}

/** `edited` with the labels and annotations that kubelatch gave `child`, which leaving either map must not affect. */
export function withMarksOf(child: Child, edited: Child): Child {
  if (edited === child) return child;
  const marked = (field: "labels" | "annotations"): object | undefined => {
    const theirs = omit(edited.metadata[field] ?? {}, MARKS);
    const ours = filterFields(child.metadata[field] ?? {}, (_value, key) => MARKS.includes(key));
    return unlessEmpty({ ...theirs, ...ours });
  };
  return toJson(withMetadata(edited, { labels: marked("labels"), annotations: marked("annotations") }));
}

const MARKS = [CONTROLLER_LABEL, OWNER_LABEL, OWNER_ANNOTATION, APPLIED_ANNOTATION];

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
    throw invalidChild(`${kind.kind} ${name} needs metadata.namespace, as its owner is a cluster-scoped ${owner.kind}`);
  }
  if (referenced && home && place !== home) {
    throw invalidChild(
      `${kind.kind} ${formatKey({ namespace: place, name })} cannot have an owner in namespace ${home}. Pass { ownerReference: false }, and delete it in finalize`,
    );
  }
  return place;
}

/** `stringData` is write-only, so a key left out of it later would stay in the Secret. */
function withoutStringData({ stringData, ...secret }: JsonObject): JsonObject {
  if (!isObject(stringData) || isEmpty(stringData)) return secret;
  const encoded = mapFields(stringData, (text) => Buffer.from(String(text)).toString("base64"));
  return { ...secret, data: { ...(secret.data as object), ...encoded } };
}
