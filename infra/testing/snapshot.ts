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

/** Hides what is particular to one run in a piece of text. */
export function scrub(text: string, namespace: string): string {
  return text.replaceAll(namespace, "<namespace>").replace(UID, "<uid>").replace(TIME, "<time>");
}

/** Covers every kind that a controller declares or the test applied. */
export async function takeSnapshot(driver: Driver, ignore: readonly string[] = []): Promise<Snapshot> {
  const { territory } = driver;
  const declared = driver.app().controllers.flatMap(resourcesOf);
  const kinds = new Map([...territory.kinds.values(), ...declared].map((kind) => [resourceName(kind), kind]));
  const objects = (await settleAll([...kinds.values()], (kind) => territory.list(kind))).flat();
  const particulars = objects.flatMap(particularsOf).sort(([a], [b]) => b.length - a.length);
  const clean = (text: string): string =>
    scrub(
      particulars.reduce((result, [value, standIn]) => result.replaceAll(value, standIn), text),
      territory.namespace,
    );

  const snapshot: Snapshot = new Map();
  // How many pods a Job went through is up to the Job controller. A child of ours never has a generated name.
  for (const object of objects.filter((each) => !generateNameOf(each))) {
    const ignored = patternOf([...BOOKKEEPING, ...(ALLOCATED[object.kind] ?? []), ...ignore]);
    const fields = new Map<string, string>();
    for (const [path, value] of leavesOf(readable(object), "")) {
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
  return [...new Set([...clean.keys(), ...actual.keys()])].flatMap((title) => {
    const [expected, found] = [clean.get(title), actual.get(title)];
    if (!found) return `${title} is missing`;
    if (!expected) return `${title} exists, and does not in the clean run`;
    return [...new Set([...expected.keys(), ...found.keys()])]
      .filter((path) => expected.get(path) !== found.get(path))
      .map(
        (path) =>
          `${title}: ${path} is ${found.get(path) ?? "unset"}, and ${expected.get(path) ?? "unset"} in the clean run`,
      );
  });
}

const generateNameOf = ({ metadata }: KubeObject): string | undefined =>
  (metadata as { generateName?: string }).generateName;

/** The values that the server made up for an object, which a controller may have copied anywhere. */
function particularsOf(object: KubeObject): [string, string][] {
  const { spec, status } = object as { spec?: { clusterIP?: unknown }; status?: { podIP?: unknown } };
  const addresses = [spec?.clusterIP, status?.podIP].filter((ip) => typeof ip === "string" && /[.:]/.test(ip));
  const found = addresses.map((ip): [string, string] => [String(ip), "<ip>"]);
  const stem = generateNameOf(object);
  return stem ? [...found, [object.metadata.name, `${stem}<generated>`]] : found;
}

function readable(object: KubeObject & { data?: unknown }): object {
  if (object.kind !== "Secret" || !isObject(object.data)) return object;
  const decode = ([key, value]: [string, unknown]): string[] => [
    key,
    Buffer.from(String(value), "base64").toString("latin1"),
  ];
  return { ...object, data: Object.fromEntries(Object.entries(object.data).map(decode)) };
}

/** Conditions go by their type, since their order is that in which they first appeared. */
function* leavesOf(value: unknown, path: string): Generator<[string, unknown]> {
  const entries = typeof value === "object" && value !== null ? Object.entries(value) : [];
  if (entries.length === 0) yield [path, value];
  const byType = path === "status.conditions" && Array.isArray(value);
  for (const [key, item] of entries) yield* leavesOf(item, `${path && `${path}.`}${(byType && item?.type) || key}`);
}

function patternOf(paths: readonly string[]): RegExp {
  const escaped = paths.map((path) => path.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*"));
  return new RegExp(`^(${escaped.join("|")})(\\.|$)`);
}
