import { resourcesOf } from "../../shared/define/app.ts";
import { APPLIED_ANNOTATION } from "../../shared/define/identity.ts";
import { type KubeObject, resourceName } from "../../shared/kube/types.ts";
import { isObject } from "../../shared/util/json.ts";
import { settleAll } from "../../shared/util/settle.ts";
import type { Driver } from "./driver.ts";

/** The value at each path of each object, without what differs between two correct runs. */
export type Snapshot = Map<string, Map<string, string>>;

const UID = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;
const TIME = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)/g;
const BOOKKEEPING = [
  "metadata.resourceVersion",
  "metadata.generation",
  "metadata.managedFields",
  `metadata.annotations.${APPLIED_ANNOTATION}`,
  "*.observedGeneration",
];
/** What Kubernetes allocates or counts for itself. */
const ALLOCATED: Record<string, string[]> = {
  Service: ["spec.ports.*.nodePort", "spec.healthCheckNodePort"],
  Pod: ["status.*.containerID", "status.*.observedGeneration"],
  Deployment: ["metadata.annotations.deployment.kubernetes.io/revision", "status.conditions.*.message"],
};

/** Replaces the namespace, uids and times in `text`, which differ between runs, by placeholders. */
export function scrub(text: string, namespace: string): string {
  return text.replaceAll(namespace, "<namespace>").replace(UID, "<uid>").replace(TIME, "<time>");
}

/** Reads the test's objects of every kind that a controller declares or the test applied. */
export async function takeSnapshot(driver: Driver, ignore: readonly string[] = []): Promise<Snapshot> {
  const { scope } = driver;
  const declared = driver.app().controllers.flatMap(resourcesOf);
  const kinds = new Map([...scope.kinds.values(), ...declared].map((kind) => [resourceName(kind), kind]));
  const objects = (await settleAll([...kinds.values()], (kind) => scope.list(kind))).flat();
  const generated = objects.flatMap(generatedValuesOf).sort(([a], [b]) => b.length - a.length);
  function clean(text: string): string {
    let result = text;
    for (const [value, placeholder] of generated) result = result.replaceAll(value, placeholder);
    return scrub(result, scope.namespace);
  }

  const snapshot: Snapshot = new Map();
  // Objects with generated names are left out: no child has one, and how many pods a Job makes can differ between runs.
  for (const object of objects.filter((each) => !generateNameOf(each))) {
    const ignored = patternOf([...BOOKKEEPING, ...(ALLOCATED[object.kind] ?? []), ...ignore]);
    const fields = new Map<string, string>();
    for (const [path, value] of leavesOf(withSecretDecoded(object), "")) {
      if (ignored.test(path) || ignored.test(`${object.kind}:${path}`)) continue;
      fields.set(clean(path), clean(JSON.stringify(value)));
    }
    // Two names that differ only by a uid or a time are still two objects.
    let title = `${object.kind} ${clean(object.metadata.name)}`;
    while (snapshot.has(title)) title += " (another)";
    snapshot.set(title, fields);
  }
  return snapshot;
}

/** A line for each way in which `actual` is not as `clean` is. */
export function differences(clean: Snapshot, actual: Snapshot): string[] {
  const lines: string[] = [];
  for (const title of new Set([...clean.keys(), ...actual.keys()])) {
    const expected = clean.get(title);
    const found = actual.get(title);
    if (!found) lines.push(`${title} is missing`);
    else if (!expected) lines.push(`${title} exists, and does not in the clean run`);
    else lines.push(...fieldDifferences(title, expected, found));
  }
  return lines;
}

function fieldDifferences(title: string, expected: Map<string, string>, found: Map<string, string>): string[] {
  const lines: string[] = [];
  for (const path of new Set([...expected.keys(), ...found.keys()])) {
    const cleanValue = expected.get(path) ?? "unset";
    const value = found.get(path) ?? "unset";
    if (value !== cleanValue) lines.push(`${title}: ${path} is ${value}, and ${cleanValue} in the clean run`);
  }
  return lines;
}

const generateNameOf = ({ metadata }: KubeObject): string | undefined =>
  (metadata as { generateName?: string }).generateName;

/** An object's server-generated values, each with its placeholder. A controller may have copied them anywhere. */
function generatedValuesOf(object: KubeObject): [string, string][] {
  const { spec, status } = object as { spec?: { clusterIP?: unknown }; status?: { podIP?: unknown } };
  const addresses = [spec?.clusterIP, status?.podIP].filter((ip) => typeof ip === "string" && /[.:]/.test(ip));
  const found = addresses.map((ip): [string, string] => [String(ip), "<ip>"]);
  const prefix = generateNameOf(object);
  return prefix ? [...found, [object.metadata.name, `${prefix}<generated>`]] : found;
}

function withSecretDecoded(object: KubeObject & { data?: unknown }): object {
  if (object.kind !== "Secret" || !isObject(object.data)) return object;
  const decode = ([key, value]: [string, unknown]): string[] => [
    key,
    Buffer.from(String(value), "base64").toString("latin1"),
  ];
  return { ...object, data: Object.fromEntries(Object.entries(object.data).map(decode)) };
}

/** Yields each leaf with its path. Conditions are keyed by type, since their order can differ between runs. */
function* leavesOf(value: unknown, path: string): Generator<[string, unknown]> {
  const entries = typeof value === "object" && value !== null ? Object.entries(value) : [];
  if (entries.length === 0) yield [path, value];
  const byType = path === "status.conditions" && Array.isArray(value);
  for (const [key, item] of entries) {
    const step = byType && item?.type ? item.type : key;
    yield* leavesOf(item, path ? `${path}.${step}` : step);
  }
}

function patternOf(paths: readonly string[]): RegExp {
  const escaped = paths.map((path) => path.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*"));
  return new RegExp(`^(${escaped.join("|")})(\\.|$)`);
}
