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

/** Goes by name, since `instanceof` fails across bundles. */
export function isTerminalError(error: unknown): error is TerminalError {
  return error instanceof Error && error.name === "TerminalError";
}
