import { faultInRule, isTransition, type Rule } from "../../shared/define/crd-options.ts";
import type { Markers } from "../../shared/define/markers.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { printable, truncate } from "../../shared/util/text.ts";
import { IMMUTABLE, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MARKS, RULES, type Structural } from "./structural.ts";

export function schemaError({ kind, path }: { kind: string; path: string }, fault: string): SetupError {
  return new SetupError(`cannot make a CRD for ${kind}: ${printable(truncate(path, 200))} ${fault}`);
}

/**
 * Adds rules and list keys to a node, with `mark` as a token by which to check later that no union has dropped
 * them.
 */
export function withMarkers(node: Structural, { rules, immutable, list }: Markers, mark: object): Structural {
  return {
    ...node,
    ...(rules && { [RULES]: [...(node[RULES] ?? []), ...rules] }),
    ...(immutable && { [IMMUTABLE]: true }),
    ...(list && { [LIST_TYPE]: list.type, [LIST_KEYS]: list.type === "map" ? list.keys : undefined }),
    [MARKS]: [...(node[MARKS] ?? []), mark],
  };
}

export function marksIn(node: Structural): object[] {
  return [...(node[MARKS] ?? []), ...childrenOf(node).flatMap(([, inner]) => marksIn(inner))];
}

function childrenOf({ properties = {}, items, additionalProperties }: Structural): [step: string, node: Structural][] {
  const steps = Object.entries(properties).map(([name, node]): [string, Structural] => [`.${name}`, node]);
  if (items) steps.push(["[*]", items]);
  if (additionalProperties) steps.push([".*", additionalProperties]);
  return steps;
}

const CEL_WORDS =
  /^(true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return|var|void|while)$/;
const CEL_ESCAPES: Record<string, string> = { __: "underscores", ".": "dot", "-": "dash", "/": "slash" };

/** A field's own rules do not run when it is absent, so only its parent can keep it from being removed. */
export function guardImmutable(
  node: Structural,
  location: { kind: string; path: string; marked: object[] },
): Structural {
  const guards = Object.entries(node.properties ?? {})
    .filter(([name, field]) => field[IMMUTABLE] && (field.nullable || !node.required?.includes(name)))
    .map(([name]): Rule => {
      if (!/^[A-Za-z_./-][\w./-]*$/.test(name)) {
        throw schemaError(
          { ...location, path: `${location.path}.${name}` },
          "is immutable, but CEL cannot name it. Rename it",
        );
      }
      const field = CEL_WORDS.test(name) ? `__${name}__` : name.replace(/__|[./-]/g, (it) => `__${CEL_ESCAPES[it]}__`);
      return { rule: `!has(oldSelf.${field}) || has(self.${field})`, message: `${name} is immutable` };
    });
  if (guards.length === 0) return node;
  location.marked.push(location);
  return withMarkers(node, { rules: guards }, location);
}

/** Throws if the API server would refuse a rule or a list's keys in this finished node. */
export function checkMarkers(kind: string, path: string, node: Structural, unkeyedList?: string): void {
  const fault = faultInRules(node, unkeyedList) ?? faultInList(node);
  if (fault) throw schemaError({ kind, path }, fault);
  const unkeyed = unkeyedList ?? (node.items && node[LIST_TYPE] !== "map" ? path : undefined);
  for (const [step, inner] of childrenOf(node)) checkMarkers(kind, path + step, inner, unkeyed);
}

function faultInRules(node: Structural, unkeyedList: string | undefined): string | undefined {
  const rules = node[RULES] ?? [];
  const fault = rules.map(faultInRule).find((each) => each);
  if (fault) return `has a rule that ${fault}`;
  if (rules.length > 0 && !node.type && !node[INT_OR_STRING]) return "has a rule, so it needs a schema of one type";
  if (unkeyedList && rules.some(isTransition)) {
    return `is compared with its old value, but the items of ${printable(unkeyedList)} have no keys to find that by. Make it a keyedList(), or put the rule on the list`;
  }
  return undefined;
}

const isScalar = (node: Structural): boolean =>
  !node.nullable && (node[INT_OR_STRING] ?? (node.type !== undefined && !["object", "array"].includes(node.type)));

function faultInList({ items, [LIST_TYPE]: type, [LIST_KEYS]: keys = [] }: Structural): string | undefined {
  if (!type || !items) return undefined;
  if (type === "set") {
    return isScalar(items) ? undefined : "is a setList, which holds strings, numbers or booleans. Use keyedList()";
  }
  if (items.type !== "object" || items.nullable) return "is a keyedList, so its items must be objects";
  if (keys.length === 0 || new Set(keys).size < keys.length) return "is a keyedList, so name each of its keys once";
  for (const key of keys) {
    const field = Object.hasOwn(items.properties ?? {}, key) ? items.properties?.[key] : undefined;
    const keyed = `is keyed by ${JSON.stringify(key)}, which`;
    if (!field) return `${keyed} its items do not have`;
    if (!isScalar(field)) return `${keyed} must be a string, number or boolean, and not nullable`;
    if (!items.required?.includes(key) && field.default === undefined) {
      return `${keyed} must be required, or in a spec have a default`;
    }
  }
  return undefined;
}
