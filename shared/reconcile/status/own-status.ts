import { isDeepStrictEqual } from "node:util";
import { appliedBy } from "../../define/identity.ts";
import { alreadyApplied, below, type FieldSet, membersOf, ownedPart } from "../../kube/managed-fields.ts";
import type { Condition, KubeObject } from "../../kube/types.ts";
import { isObject, type JsonObject } from "../../util/json.ts";
import { conditionsOf } from "./conditions.ts";

/** One controller's share of a status. */
export interface Share {
  fields: JsonObject;
  conditions: Condition[];
}

const CONDITIONS = "f:conditions";

/** One reading of an object's status, split into what a manager owns and what it must leave alone. */
export class OwnStatus {
  readonly object: KubeObject;
  readonly #status: JsonObject;
  readonly #types: readonly string[];
  readonly #set: FieldSet;
  readonly #others: FieldSet[];
  /** Conditions that merge by type. Any other list is replaced whole by whoever writes it. */
  readonly #keyed: boolean;

  /** `types` are the conditions that count as ours in a list that records no owner for each entry. */
  constructor(object: KubeObject, manager: string, types: readonly string[]) {
    const ours = appliedBy(object.metadata, manager, "status");
    const others = (object.metadata.managedFields ?? []).filter((entry) => entry !== ours);
    this.object = object;
    this.#status = isObject(object.status) ? object.status : {};
    this.#types = types;
    this.#set = below(ours?.fieldsV1, "f:status") ?? {};
    this.#others = others.flatMap<FieldSet>((entry) => below(entry.fieldsV1, "f:status") ?? []);
    this.#keyed = [this.#set, ...this.#others].some((set) =>
      membersOf(below(set, CONDITIONS)).some((member) => member.startsWith("k:")),
    );
  }

  get share(): Share {
    const owned = membersOf(this.#set).length > 0 ? ownedPart(this.#status, this.#set, this.#others) : {};
    const fields = { ...(owned as JsonObject) };
    if (Array.isArray(fields.conditions)) delete fields.conditions;
    const conditions = this.#keyed
      ? conditionsOf({ status: owned })
      : conditionsOf(this.object).filter(({ type }) => this.#types.includes(type));
    return { fields, conditions };
  }

  /** Whether applying `wanted` would change nothing. */
  holds(wanted: Share): boolean {
    const set = { ...this.#set };
    if (!isObject(this.#status.conditions)) delete set[CONDITIONS];
    const fields =
      membersOf(set).length > 0
        ? alreadyApplied(wanted.fields, this.#status, set)
        : Object.keys(wanted.fields).length === 0;
    if (!fields) return false;
    if (!this.#keyed) return isDeepStrictEqual(plain(this.#wholeList(wanted)), plain(conditionsOf(this.object)));
    return isDeepStrictEqual(plain(byType(wanted.conditions)), plain(byType(this.share.conditions)));
  }

  /** The status to apply so that our share becomes `wanted` and every other stays. */
  toApply(wanted: Share): JsonObject {
    // Leaving out a whole list that we wrote last would drop the others' entries with it.
    const involved = wanted.conditions.length > 0 || this.share.conditions.length > 0 || CONDITIONS in this.#set;
    const conditions = this.#keyed || !involved ? wanted.conditions : this.#wholeList(wanted);
    const emptied = !this.#keyed && this.share.conditions.length > 0;
    return conditions.length > 0 || emptied ? { ...wanted.fields, conditions } : wanted.fields;
  }

  /** The status once our share is `wanted`, near enough to report on. */
  after(wanted: Share): JsonObject {
    const { fields, conditions } = this.share;
    const replaced = new Set([...conditions, ...wanted.conditions].map(({ type }) => type));
    const list = [...conditionsOf(this.object).filter(({ type }) => !replaced.has(type)), ...wanted.conditions];
    const others = Object.entries(this.#status).filter(([field]) => !(field in fields));
    return { ...Object.fromEntries(others), conditions: list, ...wanted.fields };
  }

  /** The live list with our entries replaced by `wanted`'s, in their order. */
  #wholeList(wanted: Share): Condition[] {
    const ours = new Set([...this.#types, ...wanted.conditions.map(({ type }) => type)]);
    const waiting = [...wanted.conditions];
    const list = conditionsOf(this.object).flatMap((entry) => (ours.has(entry.type) ? (waiting.shift() ?? []) : entry));
    return [...list, ...waiting];
  }
}

/** The path of a value in `fields` that `manager` has applied differently, if there is one. */
export function contested(object: KubeObject, fields: JsonObject, manager: string): string | undefined {
  const find = (ours: unknown, live: unknown, set: FieldSet | undefined, path: string): string | undefined => {
    if (!set || ours === undefined) return undefined;
    if (membersOf(set).length === 0) return isDeepStrictEqual(ours, live) ? undefined : path;
    if (!isObject(ours) || !isObject(live)) return undefined;
    const paths = Object.keys(ours).map((field) =>
      find(ours[field], live[field], below(set, `f:${field}`), `${path}.${field}`),
    );
    return paths.find(Boolean);
  };
  const theirs = below(appliedBy(object.metadata, manager, "status")?.fieldsV1, "f:status");
  return membersOf(theirs).length > 0 ? find(fields, object.status, theirs, "status") : undefined;
}

function byType(conditions: Condition[]): Condition[] {
  return conditions.toSorted((a, b) => (a.type < b.type ? -1 : 1));
}

/** Built-in kinds store an empty message as none, and an unset time as null. */
function plain(conditions: Condition[]): object[] {
  return conditions.map((condition) =>
    Object.fromEntries(Object.entries(condition).filter(([, value]) => value !== "" && value !== null)),
  );
}
