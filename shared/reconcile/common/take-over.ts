import { isDeepStrictEqual } from "node:util";
import { appliedBy } from "../../define/identity.ts";
import { below, type FieldSet, itemTest, membersOf, memberValue } from "../../kube/managed-fields.ts";
import type { KubeObject, ManagedFields } from "../../kube/types.ts";
import { mapFields } from "../../util/json.ts";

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
  const fields = theirs.reduce((set, entry) => union(set, entry.fieldsV1 ?? {}), ours?.fieldsV1 ?? {});
  const others = all.filter((entry) => entry !== ours && !theirs.includes(entry));
  return [...others, { ...(ours ?? theirs[0]), ...applyRecord(object, manager, fields) }];
}

/**
 * The object's managedFields with every field that `wanted` sets moved to our apply record. An apply alone would share
 * those fields with whoever created or restored the object, and leaving one out later would then not remove it.
 * Values that are as in `defaulted` lose their manager, since a default that has one keeps its parent in place.
 */
export function claimFields(
  object: KubeObject,
  wanted: object,
  defaulted: object | undefined,
  manager: string,
): ManagedFields[] {
  const ours = appliedBy(object.metadata, manager);
  let claimed = ours?.fieldsV1 ?? {};
  const others: ManagedFields[] = [];
  for (const entry of object.metadata.managedFields ?? []) {
    if (entry === ours) continue;
    if (entry.subresource) {
      others.push(entry);
      continue;
    }
    const { inside = {}, outside } = split(entry.fieldsV1 ?? {}, wanted, wanted);
    claimed = union(claimed, inside);
    const fieldsV1 = outside && split(outside, defaulted, object).outside;
    if (fieldsV1) others.push({ ...entry, fieldsV1 });
  }
  return [...others, { ...ours, ...applyRecord(object, manager, claimed) }];
}

function applyRecord({ apiVersion }: KubeObject, manager: string, fieldsV1: FieldSet): ManagedFields {
  return { manager, operation: "Apply", apiVersion, fieldsType: "FieldsV1", fieldsV1 };
}

/** Divides `set` into the fields that `value` has, equal to those of `other`, and the rest. An empty part is left out. */
function split(set: FieldSet, value: unknown, other: unknown): { inside?: FieldSet; outside?: FieldSet } {
  if (value === undefined) return { outside: set };
  const members = membersOf(set);
  if (members.length === 0) return isDeepStrictEqual(value, other) ? { inside: set } : { outside: set };
  const certain = withoutAmbiguousItems(value, members);
  const otherCertain = withoutAmbiguousItems(other, members);
  let inside: FieldSet | undefined = "." in set ? { ".": {} } : undefined;
  let outside: FieldSet | undefined;
  for (const member of members) {
    const parts = split(below(set, member) ?? {}, memberValue(certain, member), memberValue(otherCertain, member));
    if (parts.inside) inside = { ...inside, [member]: parts.inside };
    if (parts.outside) outside = { ...outside, [member]: parts.outside };
  }
  return { inside, outside };
}

/** An item that leaves a key field to the server, such as a port's protocol, may fit someone else's item as well. */
function withoutAmbiguousItems(value: unknown, members: string[]): unknown {
  if (!Array.isArray(value)) return value;
  const tests = members.filter((member) => !member.startsWith("f:")).map(itemTest);
  return value.filter((item) => tests.filter((test) => test(item)).length === 1);
}

export function union(one: FieldSet, other: FieldSet): FieldSet {
  return mapFields({ ...one, ...other }, (_set, member) => union(below(one, member) ?? {}, below(other, member) ?? {}));
}
