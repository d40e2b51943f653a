import { type ApiError, isApiError, isServerErrorSaying, isTooLarge } from "../../kube/errors.ts";
import type { Kind } from "../../kube/types.ts";
import { valueAt } from "../../util/json.ts";
import { formatKey } from "../common/outcome.ts";
import type { Child } from "./child-object.ts";
import { parseField } from "./merge.ts";

// What the API server's refusal of a child means. The HTTP code alone does not tell: admission may answer with any
// code, a taken node port is a 422 like any invalid field, and an object that cannot be parsed is a 500.

const ADMISSION = /^admission webhook |^\S+ ("[^"]*" )?is forbidden: /;
const ALLOCATION = /already allocated|failed to allocate/;
const UNPARSABLE = /^failed to (create typed patch object|convert new object)/;
const UNMERGEABLE =
  /^failed to (create typed live object|convert live object|prune fields)|invalid group\/version|^duplicate /;
const OVER_LIMIT = /equal to (\S+) limit/;
const IMMUTABLE = /immutable|(may|can) ?not (be )?change|updates (to .* are forbidden|may not)/i;

/** The error's own words, without the values that it quotes. */
const wording = (message: string): string => message.replaceAll(/"(\\.|[^"\\])*"/g, '""');

/** Whether the object failed the API server's own validation, as opposed to admission or an allocator. */
export function failedValidation(error: unknown): error is ApiError {
  if (!isApiError(error, 422) || error.reason !== "Invalid") return false;
  return !ADMISSION.test(error.message) && allocatedFields(error).length === 0;
}

/** The fields that ask for a node port or a cluster IP that is taken. */
export function allocatedFields(error: unknown): string[] {
  const faults = isApiError(error, 422) ? error.fieldErrors : [];
  return faults.filter(({ message }) => ALLOCATION.test(wording(message))).map(({ field }) => field);
}

/** Whether the API server could not even parse or store what was sent, whatever the live object is like. */
export function isMalformed(error: unknown): error is ApiError {
  if (!isApiError(error) || ADMISSION.test(error.message)) return false;
  return error.reason === "BadRequest" || isTooLarge(error) || isServerErrorSaying(error, UNPARSABLE);
}

/** Whether the refusal to create `child` can never clear. */
export function isNeverValid(error: unknown, child: Child): error is ApiError {
  if (!failedValidation(error)) return isMalformed(error);
  // A LimitRange adds its default limit before validation, which then blames the request that we sent.
  const exceedsDefaultLimit = ({ field, message }: ApiError["fieldErrors"][number]): boolean => {
    const resource = OVER_LIMIT.exec(message)?.[1];
    if (resource === undefined) return false;
    const resources = parseField(field).slice(0, -1);
    return valueAt(child, [...resources, "limits", resource]) === undefined;
  };
  return error.fieldErrors.length === 0 || !error.fieldErrors.every(exceedsDefaultLimit);
}

/** Whether a 500 is about what is stored: a version in managedFields that is gone, or one node port in two ports. */
export function isUnmergeable(error: unknown): error is ApiError {
  return isServerErrorSaying(error, UNMERGEABLE);
}

export function saysImmutable(error: ApiError): boolean {
  return IMMUTABLE.test(wording(error.message));
}

/** Makes the refusal stall the primary. It stays an `ApiError`, for a controller that catches it. */
export function neverValid(kind: Kind, child: Child, error: ApiError): ApiError {
  const message = `the API server can never accept ${kind.kind} ${formatKey(child.metadata)}: ${error.message}`;
  return Object.assign(error, { message, stallsAs: "InvalidChild" });
}
