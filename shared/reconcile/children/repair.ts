import type { Api } from "../../kube/api.ts";
import { type ApiError, isApiError } from "../../kube/errors.ts";
import type { Kind, KubeObject } from "../../kube/types.ts";
import { isEmpty, type JsonObject, valueAt } from "../../util/json.ts";
import { mergePatchBetween } from "../common/field-sets.ts";
import type { Child } from "./child-object.ts";
import { contentOf, type Location, mergeApply, parseField, without } from "./merge.ts";
import { allocatedFields, failedValidation, isUnmergeable } from "./refusals.ts";

// An apply merges with what the server defaulted and what others wrote, and that merge can be invalid though what we
// sent is fine. Nothing here knows any kind: dry runs let the API server say which of the other fields are in the way.

/** Bounds the load of one search, in an object that has hundreds of foreign fields. */
const MAX_DRY_RUNS = 200;

type Faults = ApiError["fieldErrors"];

/** A repair is an Update under this manager. Its record is folded into our apply record before the next apply. */
export const repairManager = (manager: string): string => `${manager}/repair`;

/** Why the API server would refuse to create `child` if `live` were not there, or `undefined` if it would not. */
export async function refusalOfCreate(
  api: Api,
  kind: Kind,
  child: Child,
  live: KubeObject,
): Promise<ApiError | undefined> {
  try {
    // The name stays, since rules may depend on it. Validation and admission both come before AlreadyExists.
    await api.create(kind, child.metadata.namespace, child, undefined, { dryRun: true });
    return undefined;
  } catch (error) {
    if (!isApiError(error)) throw error;
    if (error.reason === "AlreadyExists") return undefined;
    // Allocation comes before validation, so a node port that `live` itself holds would hide the answer.
    const held = allocatedFields(error)
      .map(parseField)
      .filter((location) => holds(live, child, location));
    return held.length > 0 ? refusalOfCreate(api, kind, without(child, held) as Child, live) : error;
  }
}

/** Whether `live` has the value that `child` has at `location`, in a field of that name. */
function holds(live: KubeObject, child: Child, location: Location): boolean {
  const value = valueAt(child, location);
  const field = JSON.stringify({ [location.at(-1) ?? ""]: value }).slice(1, -1);
  const text = JSON.stringify(contentOf(live));
  return value !== undefined && (text.includes(`${field},`) || text.includes(`${field}}`));
}

/**
 * Brings `live` to `wanted` by one fenced Update that also removes the fields that are in the way, and only those.
 * It gives `undefined` if no removal makes the change valid, which means that the change itself is not allowed.
 */
export async function repair(
  api: Api,
  kind: Kind,
  live: KubeObject,
  wanted: Child,
  manager: string,
): Promise<KubeObject | undefined> {
  const { merged, foreign } = mergeApply(live, wanted, manager);
  const patchFor = (removed: Location[]): JsonObject =>
    mergePatchBetween(contentOf(live), without(merged, removed) as JsonObject);

  let dryRuns = 0;
  let latest: ApiError | undefined;
  async function faultsWithout(removed: Location[]): Promise<Faults | undefined> {
    if (++dryRuns > MAX_DRY_RUNS && latest) throw latest;
    try {
      // With no resourceVersion, a busy status does not interrupt the search.
      await api.patch(kind, live.metadata, patchFor(removed), repairManager(manager), { dryRun: true });
      return undefined;
    } catch (error) {
      // Nothing is ever removed to get past admission or a quota.
      if (!failedValidation(error) && !isUnmergeable(error)) throw error;
      latest = error;
      return error.fieldErrors;
    }
  }

  const removed = await findObstacles(merged, faultsWithout, foreign, []);
  if (!removed && latest?.code === 500) throw latest;
  return removed && api.patchIfUnchanged(kind, live, patchFor(removed), repairManager(manager));
}

/** What is invalid once these are removed from the merged object, or `undefined` if nothing is. */
type FaultsWithout = (removed: Location[]) => Promise<Faults | undefined>;

/** The least of `candidates`, or of their parts, that must go besides `gone` for the object to be valid. */
async function findObstacles(
  merged: JsonObject,
  faultsWithout: FaultsWithout,
  candidates: Location[],
  gone: Location[],
): Promise<Location[] | undefined> {
  // Remove candidates until it is valid. A fault need not name its cause, so the nearest only go first.
  const untried = [...candidates];
  let removed: Location[] = [];
  let faults = await faultsWithout(gone);
  while (faults) {
    const candidate = takeNearest(untried, faults);
    if (!candidate) return undefined;
    const next = await faultsWithout([...gone, ...removed, candidate]);
    if (next && isWorse(next, faults)) continue;
    removed.push(candidate);
    faults = next;
  }

  // Put back each one that was not in the way. The last one was, or the object would have been valid before it.
  for (const candidate of removed.slice(0, -1).reverse()) {
    const rest = removed.filter((other) => other !== candidate);
    if (!(await faultsWithout([...gone, ...rest]))) removed = rest;
  }

  // Only a part may be in the way, such as one mount of a sidecar, or one of the limits.
  for (const obstacle of [...removed]) {
    const parts = partsOf(merged, obstacle);
    if (parts.length === 0) continue;
    const rest = removed.filter((other) => other !== obstacle);
    const smaller = await findObstacles(merged, faultsWithout, parts, [...gone, ...rest]);
    if (!smaller) continue;
    const inside = smaller.map((location) => location.slice(obstacle.length));
    const remains = without(valueAt(merged, obstacle), inside);
    if (!isEmpty(remains)) removed = [...rest, ...smaller];
  }
  return removed;
}

/** The parts of a value that can go by themselves. A list item's scalars say what it is, so they stay or go with it. */
function partsOf(merged: JsonObject, location: Location): Location[] {
  const value = valueAt(merged, location);
  if (typeof value !== "object" || value === null) return [];
  const isItem = Array.isArray(valueAt(merged, location.slice(0, -1)));
  const parts = Object.entries(value).filter(([, part]) => !isItem || typeof part === "object");
  return parts.map(([name]) => [...location, name]);
}

/** Whether a removal cured nothing and broke something else, as removing a required or immutable field does. */
function isWorse(after: Faults, before: Faults): boolean {
  // Removing a list item shifts the indexes of those after it.
  const name = ({ field, reason }: Faults[number]): string => `${field.replaceAll(/\[\d+\]/g, "")} ${reason}`;
  const remaining = after.map(name);
  // A refusal that names no field came before validation, and hid whatever that finds.
  return before.length > 0 && after.length > before.length && before.every((fault) => remaining.includes(name(fault)));
}

/** Takes the candidate that shares the longest path with a fault out of `candidates`. */
function takeNearest(candidates: Location[], faults: Faults): Location | undefined {
  const fields = faults.map(({ field }) => parseField(field));
  const shared = (location: Location, field: Location): number => {
    const differs = location.findIndex((name, depth) => name !== field[depth]);
    return differs < 0 ? location.length : differs;
  };
  const nearness = candidates.map((location) => Math.max(0, ...fields.map((field) => shared(location, field))));
  return candidates.splice(nearness.indexOf(Math.max(...nearness)), 1)[0];
}
