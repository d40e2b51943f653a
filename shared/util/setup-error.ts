/**
 * A fault that the person running kubelatch can fix: a bad setting, definition, file or credential.
 * Its message names the cause and the fix, and commands print it without a stack trace.
 */
export class SetupError extends Error {
  override readonly name = "SetupError";
}

/** Goes by name, since `instanceof` fails across bundles. */
export function isSetupError(error: unknown): error is SetupError {
  return error instanceof Error && error.name === "SetupError";
}
