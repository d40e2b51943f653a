import { isDeepStrictEqual } from "node:util";
import { isEmpty, isObject, type JsonObject, mapFields, valueAt, visit } from "../util/json.ts";

/**
 * The fields that one manager owns, in Kubernetes' FieldsV1 form. `f:name` is a field, `k:{...}` the list item with
 * that key, `v:...` a set's member and `.` the container itself. A node with no members is owned as a whole.
 */
export type FieldSet = JsonObject;

export function membersOf(set: FieldSet | undefined): string[] {
  return set ? Object.keys(set).filter((member) => member !== ".") : [];
}

export function below(set: FieldSet | undefined, member: string): FieldSet | undefined {
  return set?.[member] as FieldSet | undefined;
}

/** The nodes that `sets` have below `member`. */
export function allBelow(sets: FieldSet[], member: string): FieldSet[] {
  return sets.flatMap<FieldSet>((set) => below(set, member) ?? []);
}

export function hasMembers(set: FieldSet | undefined): boolean {
  return membersOf(set).length > 0;
}

/** The field or list item of `value` that `member` names. */
export function memberValue(value: unknown, member: string): unknown {
  if (member.startsWith("f:")) return isObject(value) ? value[member.slice(2)] : undefined;
  return Array.isArray(value) ? value.find(itemTest(member)) : undefined;
}

/** The key fields that a `k:` member names, or the value of a `v:` member. */
export function itemKey(member: string): unknown {
  return JSON.parse(member.slice(2));
}

/** Finds items by a `k:` or `v:` member. An item as applied may lack key fields that the server defaults. */
export function itemTest(member: string): (item: unknown) => boolean {
  const key = itemKey(member);
  if (member.startsWith("v:") || !isObject(key)) return (item) => isDeepStrictEqual(item, key);
  return (item) => isObject(item) && Object.entries(key).every(([field, value]) => (item[field] ?? value) === value);
}

/**
 * The part of `live` that `set` owns. A set with no members is either an atomic value or a map that was applied empty.
 * If one of the `others`, the other managers' sets, has members there, it is the map.
 */
export function ownedPart(live: unknown, set: FieldSet, others: FieldSet[]): unknown {
  const members = membersOf(set);
  if (members.length === 0 && !others.some(hasMembers)) return live;
  const descend = (value: unknown, member: string): unknown =>
    ownedPart(value, below(set, member) ?? {}, allBelow(others, member));

  if (Array.isArray(live)) {
    const tests = members.map(itemTest);
    return live.flatMap((item) => {
      const member = members[tests.findIndex((test) => test(item))];
      return member ? [descend(item, member)] : [];
    });
  }
  if (!isObject(live)) return live;
  return mapFields(live, (value, field) => (`f:${field}` in set ? descend(value, `f:${field}`) : undefined));
}

const isNulled = (wanted: unknown, stored: unknown): boolean => stored === null && isEmpty(wanted);

/** An apply that takes the last field out of a map stores null in its place. A second apply stores the empty map. */
export function hasNulledMap(wanted: unknown, stored: unknown): boolean {
  let found = false;
  visit(wanted, (value, path) => {
    found ||= isNulled(value, valueAt(stored, path));
  });
  return found;
}

const isEmptyList = (value: unknown): boolean => Array.isArray(value) && value.length === 0;
const isZero = (value: unknown): boolean => !value || isEmpty(value);

/**
 * Whether applying `wanted` would change neither `live` nor what `set` owns of it. When in doubt, false.
 * `sameInput` says that `wanted` is what was last applied. Whoever changes a value becomes its owner, so a
 * value that is still ours and yet differs was then only normalised by the server, as "1024Mi" is to "1Gi".
 */
export function alreadyApplied(wanted: unknown, live: unknown, set: FieldSet | undefined, sameInput = false): boolean {
  if (!set) {
    if (wanted === null) return live === undefined;
    // The server records no owner for an empty keyed list.
    return isEmptyList(wanted) && (isEmptyList(live) || (sameInput && live === undefined));
  }
  const members = membersOf(set);
  if (isNulled(wanted, live)) return false;
  if (members.length === 0 && sameInput) return true;
  // Built-in kinds leave zero values out of what they store.
  if (members.length === 0) return live === undefined ? isZero(wanted) : isDeepStrictEqual(wanted, live);

  if (Array.isArray(wanted)) {
    if (!Array.isArray(live) || wanted.length !== members.length) return false;
    const tests = members.map(itemTest);
    let previous = -1;
    return wanted.every((item) => {
      const index = tests.findIndex((test) => test(item));
      const isItem = tests[index] ?? (() => false);
      const position = live.findIndex(isItem);
      // An Update can leave one key in a list twice.
      if (position <= previous || position !== live.findLastIndex(isItem)) return false;
      previous = position;
      return alreadyApplied(item, live[position], below(set, members[index] ?? ""), sameInput);
    });
  }
  if (!isObject(wanted)) return false;
  const stored = isObject(live) ? live : {};
  const dropsField = members.some((member) => !Object.hasOwn(wanted, member.slice(2)));
  if (dropsField) return false;
  return Object.entries(wanted).every(([field, value]) =>
    alreadyApplied(value, stored[field], below(set, `f:${field}`), sameInput),
  );
}
