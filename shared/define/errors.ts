import { type Duration, parseDuration } from "../util/duration.ts";
import { isErrorNamed, SetupError } from "../util/setup-error.ts";

/**
 * A failure that retrying cannot clear. It is reported once, and the object waits for its next wake-up.
 *
 * @example
 * throw new TerminalError("UnknownRegion", `there is no region ${spec.region}`);
 */
export class TerminalError extends Error {
  override readonly name = "TerminalError";
  /** A CamelCase word for programs. It becomes the reason of the condition and of the event. */
  readonly reason: string;

  constructor(reason: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.reason = reason;
  }
}

/** A child that the controller asked for and that can never be written. */
export function invalidChild(message: string): TerminalError {
  return new TerminalError("InvalidChild", message);
}

/** The reason to stall with, if retrying cannot clear this error. It goes by name, as `instanceof` fails across bundles. */
export function stallReason(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  if (error.name === "TerminalError") return String((error as TerminalError).reason ?? "");
  return (error as { stallsAs?: string }).stallsAs;
}

/**
 * A failure that must not be retried too soon, such as an outside service's rate limit.
 * No retry comes earlier than asked, though a change to the object still wakes it.
 *
 * @example
 * if (response.status === 429) throw new RetryAfterError("30s", "the DNS provider is rate limiting us");
 */
export class RetryAfterError extends Error {
  override readonly name = "RetryAfterError";
  readonly after: Duration | Date;

  constructor(after: Duration | Date, message: string, options?: ErrorOptions) {
    super(message, options);
    this.after = after;
  }
}

/** The epoch time before which `error` forbids a retry. One that names no valid time leaves it to the backoff. */
export function retryTime(error: unknown, now: number): number | undefined {
  if (!isErrorNamed<RetryAfterError>(error, "RetryAfterError")) return undefined;
  const { after } = error;
  const time = after instanceof Date ? after.getTime() : now + (parseDuration(after) ?? Number.NaN);
  return time > now ? Math.ceil(time) : undefined;
}

/** The error for a faulty definition, which names the call that made it, such as `defineApp("sites")`. */
export function definitionError(call: string, name: string, fault: string): SetupError {
  return new SetupError(`${call}(${JSON.stringify(name)}): ${fault}`);
}
