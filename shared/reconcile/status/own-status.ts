import { isDeepStrictEqual } from "node:util";
import { appliedBy } from "../../define/identity.ts";
import { alreadyApplied, below, type FieldSet, hasMembers, ownedPart } from "../../kube/managed-fields.ts";
import type { Condition, KubeObject, ManagedFields } from "../../kube/types.ts";
import { filterFields, isEmpty, isObject, type JsonObject, mapFields, omit, unlessEmpty } from "../../util/json.ts";
import { dropsAnyOf, mergePatch } from "../common/field-sets.ts";
import { union } from "../common/take-over.ts";
import { conditionsOf, typesOf, withoutTypes, withTypes } from "./conditions.ts";
import { type Author, CONDITIONS, StatusRecords, statusSet } from "./records.ts";
import { findRestore, type Restore } from "./restore.ts";

/** One controller's share of a status. */
export interface Share {
  fields: JsonObject;
  conditions: Condition[];
}

/** The share that a write asks for. */
export interface Wanted extends Share {
  /** The controller has named all of its fields. Otherwise some are only carried over, and may be another's. */
  complete?: boolean;
  /** Fields to remove even if they were restored and may be another's. */
  cleared?: readonly string[];
}

/** One reading of an object's status, split into what a controller may take as its own and what it must leave alone. */
export class OwnStatus {
  readonly object: KubeObject;
  /** What is ours for certain: all that we have written, and any restored conditions of our types. */
  readonly own: Share;
  /** What the controller is shown: its own, and what may be its own in a restored status. */
  readonly share: Share;
  readonly #author: Author;
  readonly #status: JsonObject;
  readonly #conditions: Condition[];
  readonly #records: StatusRecords;
  readonly #restore: Restore | undefined;

  constructor(object: KubeObject, author: Author) {
    this.object = object;
    this.#author = author;
    this.#status = isObject(object.status) ? object.status : {};
    this.#conditions = conditionsOf(object);
    this.#records = new StatusRecords(object, author);
    this.#restore = findRestore(object, this.#records, author);

    const written = this.#partOf(this.#records.ours);
    const restored = this.#restore?.conditions ?? [];
    const declared = withTypes(restored, author.types);
    this.own = { fields: written.fields, conditions: onePerType([...declared, ...written.conditions]) };
    this.share = {
      fields: { ...written.fields, ...this.#restore?.fields },
      conditions: onePerType([...restored, ...written.conditions]),
    };
  }

  /** The epoch time of our last write, or of anyone's if another manager has since taken all that we wrote. */
  get writtenAt(): number {
    const { all, ours } = this.#records;
    return Math.max(...(ours.length > 0 ? ours : all).map(({ time = "" }) => Date.parse(time) || 0));
  }

  /** Whether the list of conditions may merge by type though no record says so, and holds other people's. */
  get mayClaimOthersConditions(): boolean {
    if (this.#records.keyed || this.object.metadata.managedFields?.length) return false;
    return this.#conditions.length > this.own.conditions.length;
  }

  /** Whether this later reading has all that `before` had of ours, and nothing new for the controller to see. */
  continues(before: OwnStatus): boolean {
    if (!isDeepStrictEqual(this.own, before.own)) return false;
    if (this.#restore?.confidence === "possible") return true;
    const fields = Object.entries(this.share.fields);
    return fields.every(([field, value]) => isDeepStrictEqual(value, before.share.fields[field]));
  }

  /**
   * `wanted` as it would be had it been made from this reading and not from `before`. A field that it only carried
   * over from a restored status may be another controller's, whose newer value must not be undone.
   */
  rebase(wanted: Wanted, before: OwnStatus): Wanted {
    if (wanted.complete) return wanted;
    const fields = mapFields(wanted.fields, (value, field) => {
      const wasShown = isDeepStrictEqual(value, before.share.fields[field]);
      const wasOurs = isDeepStrictEqual(value, before.own.fields[field]);
      return wasShown && !wasOurs ? this.share.fields[field] : value;
    });
    return { ...wanted, fields };
  }

  /**
   * The field manager under which `wanted` must be patched in, if it must not be applied. An apply would claim restored
   * fields that may be another controller's, or else erase the evidence of the restore before the controller has said
   * which of them are its own.
   */
  patchManagerFor(wanted: Wanted): string | undefined {
    if (wanted.complete || !this.#isShared(wanted)) return undefined;
    const unclaimed = withoutTypes(this.share.conditions, this.#typesWith(wanted));
    if (isEmpty(unclaimed) && isDeepStrictEqual(this.share.fields, this.own.fields)) return undefined;
    return this.#restore?.patchManager;
  }

  /** Whether applying `wanted` would change nothing. */
  holds(wanted: Share): boolean {
    // Only an apply ends a restore.
    if (this.#restore?.confidence === "certain" && wanted.conditions.length > 0) return false;
    const { applied, keyed } = this.#records;
    const set = { ...statusSet(applied) };
    if (!isObject(this.#status.conditions)) delete set[CONDITIONS];
    const sameFields = hasMembers(set) ? alreadyApplied(wanted.fields, this.#status, set) : isEmpty(wanted.fields);
    if (!sameFields) return false;
    if (!keyed) return sameConditions(this.#wholeList(wanted), this.#conditions);
    return sameConditions(byType(wanted.conditions), byType(this.#partOf(applied ? [applied] : []).conditions));
  }

  /** The status to apply so that our share becomes `wanted` and every other stays. */
  toApply(wanted: Share): JsonObject {
    const { applied, keyed } = this.#records;
    const hadConditions = this.own.conditions.length > 0;
    // Leaving out a whole list that we wrote last would drop the others' entries with it.
    const involved = wanted.conditions.length > 0 || hadConditions || CONDITIONS in statusSet(applied);
    const conditions = keyed || !involved ? wanted.conditions : this.#wholeList(wanted);
    const emptied = !keyed && hadConditions;
    return conditions.length > 0 || emptied ? { ...wanted.fields, conditions } : wanted.fields;
  }

  /** The merge patch to the status that has the same effect, or `undefined` if the status already reads as wanted. */
  toPatch(wanted: Wanted): JsonObject | undefined {
    const patch = mergePatch(this.#status, this.#removable(wanted), wanted.fields, this.#records.all.map(statusSet));
    const conditions = this.#wholeList(wanted);
    if (!sameConditions(conditions, this.#conditions)) patch.conditions = conditions;
    return unlessEmpty(patch);
  }

  /**
   * Whether `wanted` leaves out something that an apply would not remove, since a restorer or an Update owns it too.
   * What another controller has applied is its own as well, and stays.
   */
  needsPatch(wanted: Wanted): boolean {
    const { all, applied, keyed } = this.#records;
    if (wanted.cleared?.some((field) => this.#restore && field in this.#restore.fields)) return true;
    if (this.#restore && !isEmpty(withoutTypes(this.own.conditions, typesOf(wanted.conditions)))) return true;

    const signed = keyed ? withTypes(this.own.conditions, this.#author.signature) : [];
    const isCopy = (record: ManagedFields): boolean =>
      record.operation === "Update" || signed.some((condition) => this.#records.touches(record, condition));
    const copies = all.filter((record) => record !== applied && isCopy(record));
    if (copies.length === 0) return false;
    const had = { conditions: this.own.conditions, ...this.#removable(wanted) };
    const next = { conditions: wanted.conditions, ...wanted.fields };
    return copies.some((record) => dropsAnyOf(statusSet(record), had, next));
  }

  /** The status once our share is `wanted`, near enough to report on. */
  after(wanted: Share): JsonObject {
    const conditions = [...withoutTypes(this.#conditions, this.#typesWith(wanted)), ...wanted.conditions];
    return { conditions, ...omit(this.#status, ["conditions", ...Object.keys(this.own.fields)]), ...wanted.fields };
  }

  #isShared(wanted: Share): boolean {
    return this.#restore?.isShared(this.#typesWith(wanted)) ?? false;
  }

  #typesWith(wanted: Share): string[] {
    return typesOf([...this.own.conditions, ...wanted.conditions]);
  }

  /** The fields that go if `wanted` leaves them out. */
  #removable(wanted: Wanted): JsonObject {
    if (!this.#isShared(wanted)) return this.share.fields;
    const cleared = filterFields(this.share.fields, (_value, field) => wanted.cleared?.includes(field));
    return { ...this.own.fields, ...cleared };
  }

  /** What these records own. An atomic list records no owner for each condition, so there it goes by type. */
  #partOf(records: ManagedFields[]): Share {
    const set = records.map(statusSet).reduce(union, {});
    const others = this.#records.all.filter((record) => !records.includes(record)).map(statusSet);
    const owned = hasMembers(set) ? ownedPart(this.#status, set, others) : {};
    const fields = { ...(owned as JsonObject) };
    if (Array.isArray(fields.conditions)) delete fields.conditions;
    if (this.#records.keyed) return { fields, conditions: conditionsOf({ status: owned }) };
    return { fields, conditions: withTypes(this.#conditions, this.#author.types) };
  }

  /** The live list with our entries replaced by `wanted`'s, in their order. */
  #wholeList(wanted: Share): Condition[] {
    const ours = this.#typesWith(wanted);
    const waiting = [...wanted.conditions];
    const list = this.#conditions.flatMap((entry) => {
      return ours.includes(entry.type) ? (waiting.shift() ?? []) : entry;
    });
    return [...list, ...waiting];
  }
}

/** The path of a value in `fields` that `manager` has applied differently, if there is one. */
export function findConflict(object: KubeObject, fields: JsonObject, manager: string): string | undefined {
  const find = (ours: unknown, live: unknown, set: FieldSet | undefined, path: string): string | undefined => {
    if (!set || ours === undefined) return undefined;
    if (!hasMembers(set)) return isDeepStrictEqual(ours, live) ? undefined : path;
    if (!isObject(ours) || !isObject(live)) return undefined;
    const paths = Object.keys(ours).map((field) =>
      find(ours[field], live[field], below(set, `f:${field}`), `${path}.${field}`),
    );
    return paths.find(Boolean);
  };
  const theirs = statusSet(appliedBy(object.metadata, manager, "status"));
  return hasMembers(theirs) ? find(fields, object.status, theirs, "status") : undefined;
}

/** A stored list can hold a type twice, and an apply that repeated it would be refused. */
function onePerType(conditions: Condition[]): Condition[] {
  const types = typesOf(conditions);
  return conditions.filter(({ type }, index) => types.indexOf(type) === index);
}

function byType(conditions: Condition[]): Condition[] {
  return conditions.toSorted((a, b) => (a.type < b.type ? -1 : 1));
}

function sameConditions(one: Condition[], other: Condition[]): boolean {
  return isDeepStrictEqual(one.map(withoutBlanks), other.map(withoutBlanks));
}

/** Built-in kinds store an empty message as none, and an unset time as null. */
function withoutBlanks(condition: Condition): object {
  return filterFields(condition, (value) => value !== "" && value !== null);
}
