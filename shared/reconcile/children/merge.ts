import { type FieldOwners, fieldOwners } from "../../define/identity.ts";
import { allBelow, below, hasMembers, itemKey, itemTest, membersOf } from "../../kube/managed-fields.ts";
import { type KubeObject, NOT_CONTENT } from "../../kube/types.ts";
import { isObject, type JsonObject, mapFields, omit, toJson } from "../../util/json.ts";

/** Where a value is in the merged object: field names and list indexes. */
export type Location = readonly string[];

/** The part of an object that a merge covers: its content, labels and annotations. */
export function contentOf(object: object): JsonObject {
  const { labels, annotations } = (object as KubeObject).metadata;
  return toJson({ ...omit(object, NOT_CONTENT), metadata: { labels, annotations } });
}

/**
 * What a server-side apply of `wanted` would make of `live`, and where that holds values that `wanted` does not set.
 * The API server never shows a merge that it refuses. No schema is needed, as managedFields say how each part merges.
 */
export function mergeApply(
  live: KubeObject,
  wanted: object,
  manager: string,
): { merged: JsonObject; foreign: Location[] } {
  const owners = fieldOwners(live.metadata, manager);
  const foreign: Location[] = [];
  const merged = merge(contentOf(live), contentOf(wanted), owners, [], foreign) as JsonObject;
  return { merged, foreign };
}

function merge(live: unknown, wanted: unknown, owners: FieldOwners, location: Location, foreign: Location[]): unknown {
  if (wanted === undefined) {
    const rest = withoutOurs(live, owners);
    if (rest !== undefined) foreign.push(location);
    return rest;
  }
  const members = membersIn(owners);
  if (Array.isArray(live) && Array.isArray(wanted) && members.length > 0) {
    const merged: unknown[] = [];
    for (const [liveItem, wantedItem] of pairItems(live, wanted, owners)) {
      const itemOwners = ownersOfItem(owners, liveItem);
      if (wantedItem === undefined && isOursAlone(itemOwners)) continue;
      const item = merge(liveItem, wantedItem, itemOwners, [...location, `${merged.length}`], foreign);
      if (item !== undefined) merged.push(item);
    }
    return merged;
  }
  const recorded = owners.ours !== undefined || owners.others.length > 0;
  const atomic = recorded && members.length === 0 && location.length > 0;
  if (!isObject(live) || !isObject(wanted) || atomic) return wanted;
  return mapFields({ ...live, ...wanted }, (_value, field) =>
    merge(live[field], wanted[field], descend(owners, `f:${field}`), [...location, field], foreign),
  );
}

/** What stays of a value that we no longer send. */
function withoutOurs(live: unknown, owners: FieldOwners): unknown {
  if (!owners.ours) return live;
  if (owners.others.length === 0) return undefined;
  if (isObject(live)) return mapFields(live, (value, field) => withoutOurs(value, descend(owners, `f:${field}`)));
  if (!Array.isArray(live)) return live;
  return live.filter((item) => !isOursAlone(ownersOfItem(owners, item)));
}

/** A list item that we drop goes whole, with what others have set in it, unless one of them has the item itself. */
function isOursAlone({ ours, others }: FieldOwners): boolean {
  return ours !== undefined && !others.some((other) => "." in other || !hasMembers(other));
}

/** Pairs live items with wanted ones by key. Ours take the order that we gave, and the others keep their places. */
function pairItems(live: unknown[], wanted: unknown[], owners: FieldOwners): [live: unknown, wanted: unknown][] {
  const keyed = membersIn(owners).filter((member) => member.startsWith("k:"));
  const keyFields = [...new Set(keyed.flatMap((member) => Object.keys(itemKey(member) as object)))];
  const keyOf = (item: unknown): string =>
    JSON.stringify(isObject(item) && keyed.length > 0 ? keyFields.map((field) => item[field]) : item);
  const wantedKeys = wanted.map(keyOf);
  // An item as we send it may lack a key field that the server defaults, such as a port's protocol. Only our own
  // record says what the default is.
  const defaulted = membersOf(owners.ours).filter((member) => !wantedKeys.includes(keyOf(itemKey(member))));
  const pairs = wanted.map((item): [unknown, unknown] => {
    const member = defaulted.find((each) => itemTest(each)(item));
    const exact = live.find((liveItem) => keyOf(liveItem) === keyOf(item));
    return [exact ?? (member && live.find(itemTest(member))), item];
  });
  // An Update can leave one key in a list twice, and an apply replaces both.
  const pairedKeys = new Set(pairs.map(([liveItem]) => keyOf(liveItem)));
  const slots = live.flatMap((item): [unknown, unknown][] =>
    pairedKeys.has(keyOf(item)) ? pairs.splice(0, 1) : [[item, undefined]],
  );
  return [...slots, ...pairs];
}

function membersIn({ ours, others }: FieldOwners): string[] {
  return [ours, ...others].flatMap(membersOf);
}

function descend({ ours, others }: FieldOwners, member: string): FieldOwners {
  return { ours: below(ours, member), others: allBelow(others, member) };
}

function ownersOfItem(owners: FieldOwners, item: unknown): FieldOwners {
  return descend(owners, membersIn(owners).find((member) => itemTest(member)(item)) ?? "");
}

/** Splits a path such as `spec.ports[0].name`. */
export function parseField(field: string): Location {
  return field.split(/[.[\]]/).filter(Boolean);
}

/** A copy of `value` without what is at `locations`. */
export function without(value: unknown, locations: readonly Location[]): unknown {
  if (locations.length === 0) return value;
  if (locations.some((location) => location.length === 0)) return undefined;
  const within = (item: unknown, name: string): unknown =>
    without(
      item,
      locations.filter(([first]) => first === name).map((location) => location.slice(1)),
    );
  if (Array.isArray(value))
    return value.map((item, index) => within(item, `${index}`)).filter((item) => item !== undefined);
  return isObject(value) ? mapFields(value, within) : value;
}
