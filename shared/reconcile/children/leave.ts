import type { FieldPath } from "../../define/context.ts";
import { invalidChild } from "../../define/errors.ts";
import { fieldOwners } from "../../define/identity.ts";
import { below, type FieldSet, hasMembers, itemTest, membersOf, ownedPart } from "../../kube/managed-fields.ts";
import { type KubeObject, NOT_CONTENT } from "../../kube/types.ts";
import { filterFields, isObject, type JsonObject, unlessEmpty } from "../../util/json.ts";

// The `leave` option: paths that are set when a child is created, and keep their live value from then on.

/** A field's name, or the fields that pick one item of a list. */
type Segment = string | JsonObject;
export type Path = readonly Segment[];

/** The values at left paths, by the path as JSON. `null` is a value that is absent. */
export type LeftValues = JsonObject;

/** Checks what a controller gave as `leave` against the child that it gave, and splits each path into segments. */
export function parsePaths(leave: readonly FieldPath[], child: JsonObject): Path[] {
  if (!Array.isArray(leave)) throw invalidChild('leave must be a list, such as ["spec.replicas"]');
  return leave.map((given) => {
    const path = typeof given === "string" ? given.split(".") : given;
    if (Array.isArray(path) && !/[[\]*]/.test(typeof given === "string" ? given : "") && canLeave(path, child))
      return path;
    throw invalidChild(
      `leave has ${JSON.stringify(given)}, which is not a field that a child can leave. Write "spec.replicas", or segments for a key with dots or for one item of a list: ["spec", "ports", { "name": "http" }, "nodePort"]`,
    );
  });
}

function canLeave(path: Path, child: JsonObject): boolean {
  const [top, field, key] = path;
  if (typeof top !== "string" || NOT_CONTENT.includes(top)) return false;
  if (top === "metadata") {
    const isMap = field === "labels" || field === "annotations";
    if (!isMap || path.length > 3 || String(key).startsWith("kubelatch.dev/")) return false;
  }
  let value: unknown = child;
  for (const segment of path) {
    if (!canDescend(value ?? undefined, segment)) return false;
    value = step(value, segment);
  }
  return true;
}

function canDescend(value: unknown, segment: unknown): boolean {
  if (typeof segment === "string") return segment !== "" && (value === undefined || isObject(value));
  const fields = isObject(segment) ? Object.values(segment) : [];
  if (fields.length === 0 || fields.some((field) => field === undefined || typeof field === "object")) return false;
  if (value === undefined) return true;
  return Array.isArray(value) && value.filter((item) => matches(item, segment as JsonObject)).length <= 1;
}

function matches(item: unknown, fields: JsonObject): boolean {
  return isObject(item) && Object.entries(fields).every(([field, value]) => item[field] === value);
}

function step(value: unknown, segment: Segment): unknown {
  if (typeof segment !== "string")
    return Array.isArray(value) ? value.find((item) => matches(item, segment)) : undefined;
  return isObject(value) && Object.hasOwn(value, segment) ? value[segment] : undefined;
}

function valueAtPath(object: unknown, path: Path): unknown {
  return path.reduce(step, object);
}

/** Whether `object` has the last list item that `path` passes through, if it passes through any. */
function hasEnclosingItem(object: unknown, path: Path): boolean {
  const itemPath = path.slice(0, path.slice(0, -1).findLastIndex(isObject) + 1);
  return valueAtPath(object, itemPath) !== undefined;
}

/** A copy of `parent` with `value` at `path`. `undefined` removes, and with `prune` so go the containers it empties. */
function withValue(parent: unknown, [segment, ...rest]: Path, value: unknown, prune: boolean): unknown {
  if (segment === undefined) return value;
  const old = step(parent, segment);
  if (old === undefined && value === undefined) return parent;
  const next = withValue(old, rest, value, prune);
  let copy: object;
  if (typeof segment === "string") {
    copy = filterFields({ ...(parent as JsonObject), [segment]: next }, (item) => item !== undefined);
  } else {
    const items = (parent ?? []) as unknown[];
    const changed = old === undefined ? [...items, next] : items.with(items.indexOf(old), next);
    copy = changed.filter((item) => item !== undefined);
  }
  return prune ? unlessEmpty(copy) : copy;
}

export function withoutPaths<T>(object: T, paths: readonly Path[]): T {
  return paths.reduce((rest, path) => withValue(rest, path, undefined, true) as T, object);
}

/** What `live` holds at `paths`. A path into a list item that is new has no entry, so the item starts as it was given. */
export function leftValues(live: KubeObject, paths: readonly Path[]): LeftValues {
  const present = paths.filter((path) => hasEnclosingItem(live, path));
  return Object.fromEntries(present.map((path) => [JSON.stringify(path), valueAtPath(live, path) ?? null]));
}

export function withLeftValues<T>(child: T, paths: readonly Path[], values: LeftValues): T {
  let result = child;
  for (const path of paths) {
    const value = values[JSON.stringify(path)];
    // A list item that the controller no longer sends takes its left fields with it.
    if (value === undefined || !hasEnclosingItem(result, path)) continue;
    result = withValue(result, path, value ?? undefined, false) as T;
  }
  return result;
}

/**
 * What to apply so that `paths` keep their live values. A field that is not ours is left out, so that its manager keeps
 * it alone. One that leaving out would remove is copied from `live`, and then the write needs a resourceVersion.
 */
export function keepLive<T>(
  child: T,
  paths: readonly Path[],
  live: KubeObject,
  manager: string,
): { object: T; copied: boolean } {
  if (paths.length === 0) return { object: child, copied: false };
  const owners = fieldOwners(live.metadata, manager);
  const stripped = withoutPaths(child, paths);
  const values = leftValues(live, paths);
  const omitted: Path[] = [];
  const copied: Path[] = [];
  for (const path of paths) {
    const key = JSON.stringify(path);
    if (values[key] === undefined) continue;
    const sets = setsAlong(owners.ours, live, path);
    const ours = sets[path.length];
    if (ours) {
      const theirs = owners.others.flatMap<FieldSet>((set) => setsAlong(set, live, path)[path.length] ?? []);
      values[key] = ownedPart(values[key], ours, theirs);
    }
    // Our record ends above the path. If it ends in a map that merges, and we send nothing further down, the apply
    // does not reach the path. Otherwise the path may be inside an atomic value, which the apply replaces whole.
    const merges = hasMembers(sets.at(-1));
    const unreached = !ours && merges && valueAtPath(stripped, path.slice(0, sets.length)) === undefined;
    (unreached ? omitted : copied).push(path);
  }
  return { object: withLeftValues(withoutPaths(child, omitted), copied, values), copied: copied.length > 0 };
}

/** `root` and the nodes below it along `path`, as far as they go. */
function setsAlong(root: FieldSet | undefined, live: KubeObject, path: Path): FieldSet[] {
  const sets = root ? [root] : [];
  let value: unknown = live;
  for (const segment of path) {
    const parent = sets.at(-1);
    value = step(value, segment);
    const isItem = (member: string): boolean => !member.startsWith("f:") && itemTest(member)(value);
    const member = typeof segment === "string" ? `f:${segment}` : membersOf(parent).find(isItem);
    const set = member && below(parent, member);
    if (!set) break;
    sets.push(set);
  }
  return sets;
}
