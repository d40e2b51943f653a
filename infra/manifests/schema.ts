import * as z from "zod";
import { markersOf } from "../../shared/define/markers.ts";
import type { SetupError } from "../../shared/util/setup-error.ts";
import { arrayOf, numberOf, stringOf } from "./checks.ts";
import { isRequired, storableDefault, tryParse, varies } from "./defaults.ts";
import { toRe2 } from "./pattern.ts";
import { guardImmutable, marksIn, schemaError, withMarkers } from "./schema-markers.ts";
import { ANY_OBJECT, ANYTHING, both, either, HOLDS, NOTHING, objectOf, orNull, type Structural } from "./structural.ts";

type Schema = z.core.$ZodType;

/** Where a schema is, for messages and for noticing recursion. */
interface Location {
  kind: string;
  path: string;
  within: readonly Schema[];
  /** Collects every location that has rules or list keys. */
  marked: Location[];
}

/** A recursive schema that is built by a function never repeats an object, so only its depth shows the recursion. */
const MAX_DEPTH = 200;

const JSON_ALTERNATIVES: Record<string, string> = {
  date: "z.iso.datetime(), with .transform((text) => new Date(text)) if you want a Date",
  bigint: "z.int(), or a string of digits",
  map: "z.record()",
  set: "z.array()",
  file: "z.base64()",
  nan: "z.null()",
};

/**
 * The structural schema of a resource's spec or status. It accepts and stores every value that zod accepts, and
 * otherwise is as strict as a CRD can be.
 */
export function structuralOf(kind: string, part: "spec" | "status", schema: Schema | undefined): Structural {
  if (!schema) return ANY_OBJECT;
  const location: Location = { kind, path: part, within: [], marked: [] };
  const node = field(schema, location);
  const kept = marksIn(node);
  const lost = location.marked.find((each) => !kept.includes(each));
  if (lost) {
    throw schemaError(
      lost,
      "has a rule or list keys that a union, intersection, tuple, catch or catchall would lose. Put a rule on what encloses it",
    );
  }
  if (node.type === "object") return { ...node, nullable: undefined };
  if (node.nullable && !node.type && kept.length === 0 && !node[HOLDS] && !node["x-kubernetes-int-or-string"]) {
    return { ...ANY_OBJECT, description: node.description };
  }
  throw schemaError(location, "must be an object. Wrap it, as in z.object({ value: ... })");
}

function field(schema: Schema, location: Location): Structural {
  const node = convert(schema, location);
  return { ...node, default: storableDefault(schema, node) };
}

function convert(schema: Schema, location: Location): Structural {
  if (location.within.includes(schema) || location.within.length > MAX_DEPTH) {
    throw schemaError(
      location,
      "is recursive, which a CRD cannot be. Use z.unknown() there, or z.unknown().pipe(schema)",
    );
  }
  const here = { ...location, within: [...location.within, schema] };
  const markers = markersOf(schema);
  let node = byType(schema, here);
  if (markers.rules || markers.list) {
    location.marked.push(here);
    node = withMarkers(node, markers, here);
  }
  return { ...node, description: z.globalRegistry.get(schema)?.description ?? node.description };
}

function byType(schema: Schema, location: Location): Structural {
  const def = (schema as z.core.$ZodTypes)._zod.def;
  const inner = (each: Schema): Structural => convert(each, location);
  // The API server would put the default of an item in place of a null, which zod does not.
  const member = (each: Schema, step: string): Structural => ({
    ...convert(each, { ...location, path: location.path + step }),
    default: undefined,
  });
  if ("coerce" in def && def.coerce) return ANYTHING;
  switch (def.type) {
    case "string":
      return stringOf(schema);
    case "template_literal":
      return { type: "string", pattern: schema._zod.pattern && toRe2(schema._zod.pattern) };
    case "number":
      return numberOf(schema);
    case "boolean":
      return { type: "boolean" };
    case "enum":
    case "literal":
    case "null":
      return [...(schema._zod.values ?? [])].map((value) => literal(value, location)).reduce(either, NOTHING);
    case "never":
    case "undefined":
    case "void":
      return NOTHING;
    case "any":
    case "unknown":
    case "custom":
    case "transform":
      return ANYTHING;
    case "catch":
      return { ...ANYTHING, description: inner(def.innerType).description };
    case "optional":
    case "nonoptional":
    case "readonly":
    case "success":
      return inner(def.innerType);
    case "nullable":
      return orNull(inner(def.innerType));
    case "default":
    case "prefault": {
      const node = inner(def.innerType);
      if (!varies(() => def.defaultValue)) return { ...node, default: def.defaultValue };
      throw schemaError(
        location,
        "has a default that varies, so each pass would see another value. Make it .optional(), choose the value in reconcile and keep it in the status",
      );
    }
    case "lazy":
      return inner(def.getter());
    case "pipe":
      return inner(def.in);
    case "union":
      return def.options.map(inner).reduce(either, NOTHING);
    case "intersection":
      return both(inner(def.left), inner(def.right));
    case "array":
      return arrayOf(schema, member(def.element, "[*]"));
    case "tuple": {
      const items = def.items.map((item, index) => member(item, `[${index}]`));
      return {
        type: "array",
        items: items.reduce(either, def.rest ? member(def.rest, "[*]") : NOTHING),
        minItems: def.items.findLastIndex((item) => isRequired(item) && !tryParse(item, undefined)?.success) + 1,
        maxItems: def.rest ? undefined : items.length,
      };
    }
    case "record": {
      const values = member(def.valueType, ".*");
      return objectOf([], [], "mode" in def && def.mode === "loose" ? ANYTHING : values);
    }
    case "object": {
      const shape = Object.entries(def.shape);
      const rest = def.catchall && member(def.catchall, ".*");
      const node = objectOf(
        shape.map(([name, each]) => [name, field(each, { ...location, path: `${location.path}.${name}` })]),
        shape.filter(([, each]) => isRequired(each)).map(([name]) => name),
        rest?.[HOLDS] === "nothing" && !rest.nullable ? undefined : rest,
      );
      return guardImmutable(node, location);
    }
    default:
      throw notJson(def.type, location);
  }
}

function literal(value: unknown, location: Location): Structural {
  if (value === undefined) return NOTHING;
  if (value === null) return orNull(NOTHING);
  if (typeof value === "string") return { type: "string", enum: [value] };
  if (typeof value === "boolean") return { type: "boolean", enum: [value] };
  if (Number.isFinite(value)) return { type: Number.isSafeInteger(value) ? "integer" : "number", enum: [value] };
  throw notJson(typeof value === "number" ? "nan" : typeof value, location);
}

function notJson(type: string, location: Location): SetupError {
  return schemaError(
    location,
    `is a ${type}, which JSON cannot hold. Use ${JSON_ALTERNATIVES[type] ?? "a schema for plain data"}`,
  );
}
