/**
 * A fault that the person running kubelatch can fix: a bad setting, definition, file or credential.
 * Its message names the cause and the fix, and commands print it without a stack trace.
 */
export class SetupError extends Error {
  override readonly name = "SetupError";
}

export function isSetupError(error: unknown): error is SetupError {
  return isErrorNamed(error, "SetupError");
}

/** Errors are recognised by name, since `instanceof` fails across bundles. */
export function isErrorNamed<T extends Error>(error: unknown, name: T["name"]): error is T {
  return error instanceof Error && error.name === name;
}
