import { isObject } from "../util/json.ts";
import { isErrorNamed } from "../util/setup-error.ts";

/** The API server answered, and refused. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  /** The HTTP status. */
  readonly code: number;
  /** Kubernetes' own word for it, such as `Conflict`; empty if it gave none. */
  readonly reason: string;
  /** The `reason` of each of the status's causes, such as `NamespaceTerminating`. */
  readonly causes: readonly string[];
  /** The causes that name a field, such as `spec.replicas`. A 422 lists each invalid field here. */
  readonly fieldErrors: readonly { field: string; reason: string; message: string }[];
  /** Milliseconds that the server asked us to wait. */
  readonly retryAfter: number | undefined;

  /** `body` is a Status, or the plain text that proxies and rate limiters send. */
  constructor(code: number, body: unknown, retryAfter?: number) {
    const status = isObject(body) ? body : { message: body };
    const message = typeof status.message === "string" ? status.message.trim() : "";
    super(message || `the API server answered ${code}`);
    const causes = isObject(status.details) && Array.isArray(status.details.causes) ? status.details.causes : [];
    this.code = code;
    this.reason = typeof status.reason === "string" ? status.reason : "";
    this.causes = causes.map((cause) => String(cause?.reason));
    this.fieldErrors = causes
      .filter((cause) => typeof cause?.field === "string")
      .map(({ field, reason = "", message = "" }) => ({ field, reason, message }));
    this.retryAfter = retryAfter;
  }
}

/** No complete answer came. A write that ends this way may or may not have happened. */
export class ConnectionError extends Error {
  override readonly name = "ConnectionError";
}

/** Whether the API server refused, with one of `codes` if any are given. */
export function isApiError(error: unknown, ...codes: number[]): error is ApiError {
  if (!isErrorNamed<ApiError>(error, "ApiError")) return false;
  return codes.length === 0 || codes.includes(error.code);
}

/** A handler for `catch` that turns a refusal into `undefined`, if it has one of `codes` or none are given. */
export function ignoreApiError(...codes: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!isApiError(error, ...codes)) throw error;
  };
}

export function isConnectionError(error: unknown): error is ConnectionError {
  return isErrorNamed(error, "ConnectionError");
}

/** Whether our credentials were refused or lack a right. A quota or an admission policy also answers 403, for one object. */
export function isDenial(error: unknown): boolean {
  const aboutTheObject = /quota|admission|policy|PodSecurity|terminated|usage per/i;
  if (!isApiError(error, 401, 403)) return false;
  return /cannot \w+ resource/.test(error.message) || !aboutTheObject.test(error.message);
}

/** Whether a 500 says `pattern`. The API server answers so for several faults that never clear by themselves. */
export function isServerErrorSaying(error: unknown, pattern: RegExp): boolean {
  return isApiError(error, 500) && pattern.test(error.message);
}

/** Whether a write was over the limit of a request's body, of etcd's client or of etcd. */
export function isTooLarge(error: unknown): boolean {
  return isApiError(error, 413) || isServerErrorSaying(error, /request is too large|message larger than max/);
}
