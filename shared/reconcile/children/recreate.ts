import { RECREATING_ANNOTATION } from "../../define/identity.ts";
import { type KubeObject, resourceName } from "../../kube/types.ts";
import { hash } from "../../util/hash.ts";
import { isEmpty, jsonOf } from "../../util/json.ts";
import { formatKey } from "../common/outcome.ts";
import { type Desired, isSecret } from "./child-object.ts";
import type { LeftValues } from "./leave.ts";
import type { Parent } from "./parent.ts";

// Deletes children so that they can be created again. A finalizer or a crash can put the creation in a later pass,
// when the old child can no longer be read, so its `leave` values wait in an annotation on the primary.

/** Deletes exactly this version of `live`, and throws if it has not gone yet. The primary is woken when it has. */
export async function deleteToRecreate(
  parent: Parent,
  desired: Desired,
  live: KubeObject,
  values: LeftValues,
): Promise<void> {
  const { api, controller, log } = parent;
  const { kind } = desired;
  const { uid, resourceVersion, deletionTimestamp } = live.metadata;
  const name = formatKey(live.metadata);
  // A Secret's values must not be copied to the primary, and we have no right to patch someone else's kind.
  const canSave = !isSecret(kind) && !controller.for.external;
  if (canSave && !isEmpty(values)) await saveLeftValues(parent, desired, values);
  if (!deletionTimestamp) {
    await api.delete(kind, live.metadata, { preconditions: { uid, resourceVersion }, propagationPolicy: "Background" });
    log.info({ kind: kind.kind, name }, "deleted a child, to create it again");
  }
  const remaining = await api.get(kind, live.metadata);
  if (remaining?.metadata.uid !== uid) return;
  const waitsFor = remaining.metadata.finalizers?.join(", ") ?? "its grace period";
  throw new Error(`${kind.kind} ${name} is being recreated, and the old one waits for ${waitsFor}`);
}

/** The `leave` values of a child that was deleted and has not been created again. */
export function savedLeftValues({ ownerAnnotations }: Parent, desired: Desired): LeftValues {
  const annotation = annotationFor(desired);
  const values = jsonOf(ownerAnnotations[annotation] ?? "{}");
  if (values !== undefined) return { ...(values as LeftValues) };
  throw new Error(
    `the annotation ${annotation} must hold JSON. Remove it to create ${desired.kind.kind} as it is given`,
  );
}

/** Keeps a child's `leave` values on the primary. `undefined` removes them. */
export async function saveLeftValues(parent: Parent, desired: Desired, values: LeftValues | undefined): Promise<void> {
  const { api, controller, identity, owner, ownerAnnotations } = parent;
  const annotation = annotationFor(desired);
  const text = values && JSON.stringify(values);
  if (ownerAnnotations[annotation] === text) return;
  const metadata = { uid: owner.metadata.uid, annotations: { [annotation]: text ?? null } };
  await api.patch(controller.for, owner.metadata, { metadata }, identity.manager);
  ownerAnnotations[annotation] = text;
}

function annotationFor({ kind, child }: Desired): string {
  return `${RECREATING_ANNOTATION}-${hash([resourceName(kind), formatKey(child.metadata)])}`;
}
