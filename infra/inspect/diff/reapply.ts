import { appliedBy } from "../../../shared/define/identity.ts";
import { below, type FieldSet, itemTest, membersOf } from "../../../shared/kube/managed-fields.ts";
import type { KubeObject } from "../../../shared/kube/types.ts";
import { isObject } from "../../../shared/util/json.ts";

/**
 * What an apply would make of `current`, given the `reply` that it got from another version of the object. The reply
 * says which fields the manager now owns, and their values. Those that it has given up go, unless another owns them.
 */
export function afterApply(current: KubeObject, reply: KubeObject, manager: string, subresource = ""): KubeObject {
  const old = appliedBy(current.metadata, manager, subresource);
  const next = appliedBy(reply.metadata, manager, subresource);
  const others = (current.metadata.managedFields ?? []).filter((entry) => entry !== old);
  const managedFields = next ? [...others, next] : others;
  const kept = managedFields.map(({ fieldsV1 = {} }) => fieldsV1);
  const rest = withoutDropped(current, old?.fieldsV1 ?? {}, kept);
  const object = (membersOf(next?.fieldsV1).length > 0 ? withApplied(rest, reply, next?.fieldsV1) : rest) as KubeObject;
  return { ...object, metadata: { ...object.metadata, managedFields } };
}

/** `value` without what `set` owns and none of `kept` does. */
function withoutDropped(value: unknown, set: FieldSet, kept: FieldSet[]): unknown {
  const remains = (item: unknown, member: string | undefined): unknown[] => {
    const owned = member && below(set, member);
    if (!owned) return [item];
    const otherOwners = kept.flatMap<FieldSet>((other) => below(other, member) ?? []);
    const rest = withoutDropped(item, owned, otherOwners);
    const whole = "." in owned || membersOf(owned).length === 0;
    const emptied = Object.keys(rest ?? {}).length === 0;
    return otherOwners.length === 0 && (whole || emptied) ? [] : [rest];
  };
  if (Array.isArray(value)) return value.flatMap((item) => remains(item, memberFor(set, item)));
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).flatMap(([field, item]) => remains(item, `f:${field}`).map((rest) => [field, rest])),
  );
}

/** `value` with what `set` owns of `reply`. */
function withApplied(value: unknown, reply: unknown, set: FieldSet = {}): unknown {
  if (membersOf(set).length === 0) return "." in set ? (value ?? reply) : reply;
  if (Array.isArray(reply)) {
    const items = Array.isArray(value) ? value : [];
    const ours = reply.flatMap((item) => {
      const member = memberFor(set, item);
      if (!member) return [];
      return [withApplied(items.find(itemTest(member)) ?? JSON.parse(member.slice(2)), item, below(set, member))];
    });
    // Our items take the order in which they were applied, and the others' keep their places.
    return [...items.flatMap((item) => (memberFor(set, item) ? ours.splice(0, 1) : [item])), ...ours];
  }
  if (!isObject(reply)) return reply;
  const fields = isObject(value) ? value : {};
  const ours = Object.entries(reply)
    .filter(([field]) => `f:${field}` in set)
    .map(([field, item]) => [field, withApplied(fields[field], item, below(set, `f:${field}`))]);
  return { ...fields, ...Object.fromEntries(ours) };
}

function memberFor(set: FieldSet, item: unknown): string | undefined {
  return membersOf(set).find((member) => itemTest(member)(item));
}
