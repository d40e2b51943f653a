import { appliedBy } from "../../define/identity.ts";
import { below, type FieldSet } from "../../kube/managed-fields.ts";
import type { KubeObject, ManagedFields } from "../../kube/types.ts";

/**
 * The object's managedFields with the earlier managers' records folded into our apply record, or `undefined` if they
 * have none. Only then does leaving a field out of an apply remove it. `subresource` is `""` for the object itself.
 */
export function inherit(
  object: KubeObject,
  earlier: readonly string[],
  manager: string,
  subresource: string,
): ManagedFields[] | undefined {
  const all = object.metadata.managedFields ?? [];
  const theirs = all.filter(
    (entry) => earlier.includes(entry.manager ?? "") && (entry.subresource ?? "") === subresource,
  );
  if (theirs.length === 0) return undefined;
  const ours = appliedBy(object.metadata, manager, subresource);
  const merged: ManagedFields = {
    ...(ours ?? theirs[0]),
    manager,
    operation: "Apply",
    apiVersion: object.apiVersion,
    fieldsV1: theirs.reduce((set, entry) => union(set, entry.fieldsV1 ?? {}), ours?.fieldsV1 ?? {}),
  };
  return [...all.filter((entry) => entry !== ours && !theirs.includes(entry)), merged];
}

function union(one: FieldSet, other: FieldSet): FieldSet {
  const members = new Set([...Object.keys(one), ...Object.keys(other)]);
  return Object.fromEntries(
    [...members].map((each) => [each, union(below(one, each) ?? {}, below(other, each) ?? {})]),
  );
}
