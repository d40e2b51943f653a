import { isDeepStrictEqual } from "node:util";
import { allBelow, below, type FieldSet, itemTest, membersOf, memberValue } from "../../kube/managed-fields.ts";
import { isObject, type JsonObject, mapFields, unlessEmpty } from "../../util/json.ts";

// What server-side apply would work out from managedFields, for the times when a write cannot be left to it.

/** The part of `live` that none of `sets` owns, or `undefined` if they own all of it. */
export function unownedPart(live: unknown, sets: FieldSet[]): unknown {
  if (sets.length === 0) return live;
  const members = sets.flatMap(membersOf);
  if (members.length === 0) return undefined;
  if (Array.isArray(live)) {
    const tests = members.map(itemTest);
    return unlessEmpty(live.filter((item) => !tests.some((test) => test(item))));
  }
  return unlessEmpty(mapFields(live ?? {}, (value, field) => unownedPart(value, allBelow(sets, `f:${field}`))));
}

/** Whether going from `had` to `wanted` drops something that `set` owns, which an apply of ours would not remove. */
export function dropsAnyOf(set: FieldSet, had: unknown, wanted: unknown): boolean {
  if (had === undefined) return false;
  const members = membersOf(set);
  if (members.length === 0) return wanted === undefined;
  return members.some((member) =>
    dropsAnyOf(below(set, member) ?? {}, memberValue(had, member), memberValue(wanted, member)),
  );
}

/**
 * The merge patch that takes our part of `live` from `had` to `wanted`, and leaves the rest as it is.
 * `sets` are all the records of `live`. They tell which lists merge by key, and so may hold other people's items.
 */
export function mergePatch(live: JsonObject, had: JsonObject, wanted: JsonObject, sets: FieldSet[]): JsonObject {
  return mapFields({ ...had, ...wanted }, (_value, field) =>
    changeOf(live[field], had[field], wanted[field], allBelow(sets, `f:${field}`)),
  );
}

/** The merge patch that turns all of `from` into `to`. */
export function mergePatchBetween(from: JsonObject, to: JsonObject): JsonObject {
  return mergePatch(from, from, to, []);
}

function changeOf(live: unknown, had: unknown, wanted: unknown, sets: FieldSet[]): unknown {
  if (wanted === undefined && isDeepStrictEqual(had, live)) return null;
  const inside = wanted ?? {};
  if (isObject(live) && isObject(inside) && wanted !== null) {
    return unlessEmpty(mergePatch(live, isObject(had) ? had : {}, inside, sets));
  }
  const theirs = Array.isArray(live) ? othersItems(live, [had ?? [], wanted ?? []].flat(), sets) : [];
  const next = theirs.length > 0 ? theirs.concat(wanted ?? []) : (wanted ?? null);
  return isDeepStrictEqual(next, live ?? null) ? undefined : next;
}

function othersItems(live: unknown[], ours: unknown[], sets: FieldSet[]): unknown[] {
  const tests = sets.flatMap(membersOf).map(itemTest);
  const theirs = tests.filter((test) => !ours.some(test));
  return live.filter((item) => theirs.some((test) => test(item)));
}
