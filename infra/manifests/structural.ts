import type { Rule } from "../../shared/define/crd-options.ts";
import { isObject } from "../../shared/util/json.ts";

export const KEEP = "x-kubernetes-preserve-unknown-fields";
export const INT_OR_STRING = "x-kubernetes-int-or-string";
export const RULES = "x-kubernetes-validations";
export const LIST_TYPE = "x-kubernetes-list-type";
export const LIST_KEYS = "x-kubernetes-list-map-keys";
/** Why a node has no type. A symbol, so that it stays out of the manifest. */
export const HOLDS = Symbol("holds");
/** Set on a field that was declared immutable, so that its parent can add a rule against removing it. */
export const IMMUTABLE = Symbol("immutable");
/** One token for each set of rules or list keys on a node. A missing token shows that a merge dropped them. */
export const MARKS = Symbol("marks");

/** A node of a structural schema, the subset of OpenAPI that a CRD takes. */
export interface Structural {
  type?: "string" | "number" | "integer" | "boolean" | "array" | "object";
  description?: string;
  default?: unknown;
  nullable?: boolean;
  enum?: unknown[];
  pattern?: string;
  minLength?: number;
  maxLength?: number;
  minimum?: number;
  maximum?: number;
  exclusiveMinimum?: boolean;
  exclusiveMaximum?: boolean;
  multipleOf?: number;
  items?: Structural;
  minItems?: number;
  maxItems?: number;
  properties?: Record<string, Structural>;
  required?: string[];
  additionalProperties?: Structural;
  [KEEP]?: true;
  [INT_OR_STRING]?: true;
  [RULES]?: readonly Rule[];
  [LIST_TYPE]?: "map" | "set";
  [LIST_KEYS]?: readonly string[];
  [IMMUTABLE]?: true;
  [MARKS]?: readonly object[];
  [HOLDS]?: "nothing" | "several types";
}

export const ANYTHING: Structural = { [KEEP]: true, nullable: true };
export const NOTHING: Structural = { [KEEP]: true, [HOLDS]: "nothing" };
export const ANY_OBJECT: Structural = { type: "object", [KEEP]: true };

/** The API server checks null against an enum and never finds it there, so the enum has to go. */
export function orNull(node: Structural): Structural {
  return { ...node, nullable: true, enum: undefined };
}

function mapFields(node: Structural, change: (field: Structural) => Structural): Structural["properties"] {
  const fields = node.properties && Object.entries(node.properties);
  return fields && Object.fromEntries(fields.map(([name, field]) => [name, change(field)]));
}

export function withoutDefaults(node: Structural): Structural {
  return {
    ...node,
    default: undefined,
    properties: mapFields(node, withoutDefaults),
    items: node.items && withoutDefaults(node.items),
    additionalProperties: node.additionalProperties && withoutDefaults(node.additionalProperties),
  };
}

/** An object with these fields, whose other fields are described by `rest`, or else pruned. */
export function objectOf(fields: [string, Structural][], required: string[], rest?: Structural): Structural {
  if (fields.length === 0 && rest?.type) return { type: "object", additionalProperties: rest };
  return {
    type: "object",
    properties: fields.length > 0 ? Object.fromEntries(fields) : undefined,
    required: required.length > 0 ? required : undefined,
    // A CRD cannot have both properties and additionalProperties.
    [KEEP]: rest && true,
  };
}

function restOf(node: Structural): Structural | undefined {
  return node.additionalProperties ?? (node[KEEP] && ANYTHING);
}

/** What describes the field `name`, or `undefined` if it would be pruned. */
function fieldOf(node: Structural, name: string): Structural | undefined {
  return node.properties && Object.hasOwn(node.properties, name) ? node.properties[name] : restOf(node);
}

/** Whether the API server would store `value` whole. */
export function keeps(node: Structural, value: unknown): boolean {
  if (Array.isArray(value)) return value.every((item) => keeps(node.items ?? ANYTHING, item));
  if (!isObject(value)) return value !== null || node.nullable === true;
  return Object.entries(value).every(([name, inner]) => {
    const field = fieldOf(node, name);
    return field !== undefined && keeps(field, inner);
  });
}

/** A node that accepts and stores every value that either of two nodes does. */
export function either(a: Structural, b: Structural): Structural {
  if (a[HOLDS] === "nothing") return a.nullable ? orNull(b) : b;
  if (b[HOLDS] === "nothing") return either(b, a);
  // A default from one branch would land on values of the other, and could change which branch zod picks.
  const node = { description: a.description ?? b.description, ...widen(withoutDefaults(a), withoutDefaults(b)) };
  return a.nullable || b.nullable ? orNull(node) : node;
}

/** A node that accepts the values that both nodes accept, and stores the fields that either stores. */
export function both(a: Structural, b: Structural): Structural {
  if (a.type === "object" && b.type === "object") {
    const node = joinObjects(a, b, [...new Set([...(a.required ?? []), ...(b.required ?? [])])]);
    return a.nullable && b.nullable ? orNull(node) : node;
  }
  return [a, b].find((node) => node.type && node.type !== "object" && node.type !== "array") ?? either(a, b);
}

function joinObjects(a: Structural, b: Structural, required: string[]): Structural {
  const join = (x?: Structural, y?: Structural): Structural | undefined => (x && y ? either(x, y) : (x ?? y));
  const names = Object.keys({ ...a.properties, ...b.properties });
  return objectOf(
    names.map((name) => [name, join(fieldOf(a, name), fieldOf(b, name)) ?? ANYTHING]),
    required,
    join(restOf(a), restOf(b)),
  );
}

function widen(a: Structural, b: Structural): Structural {
  const numeric = [a, b].every((node) => node.type === "integer" || node.type === "number");
  let type: Structural["type"];
  if (a.type === b.type) type = a.type;
  else if (numeric) type = "number";
  if (!type) {
    const intOrString = [a, b].every(
      (node) => node.type === "integer" || node.type === "string" || node[INT_OR_STRING],
    );
    return intOrString ? { [INT_OR_STRING]: true } : { [KEEP]: true, [HOLDS]: "several types" };
  }
  if (type === "object") return joinObjects(a, b, a.required?.filter((name) => b.required?.includes(name)) ?? []);
  const outer = (pick: (x: number, y: number) => number, x?: number, y?: number): number | undefined =>
    x === undefined || y === undefined ? undefined : pick(x, y);
  return {
    type,
    enum: a.enum && b.enum && [...new Set([...a.enum, ...b.enum])],
    pattern: a.pattern === b.pattern ? a.pattern : undefined,
    minLength: outer(Math.min, a.minLength, b.minLength),
    maxLength: outer(Math.max, a.maxLength, b.maxLength),
    minimum: outer(Math.min, a.minimum, b.minimum),
    maximum: outer(Math.max, a.maximum, b.maximum),
    items: a.items && b.items && either(a.items, b.items),
    minItems: outer(Math.min, a.minItems, b.minItems),
    maxItems: outer(Math.max, a.maxItems, b.maxItems),
  };
}
