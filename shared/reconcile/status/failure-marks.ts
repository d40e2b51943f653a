// A controller with no condition, as on a built-in kind, reports its failures only as events. These marks let
// `kubelatch explain` tell a failure that stands from one that is over.

/** On the Warning of a failed pass. Its value is a `FailureMark` in JSON. */
export const FAILURE_ANNOTATION = "kubelatch.dev/failure";

export interface FailureMark {
  terminal: boolean;
  generation?: number | undefined;
  /** The time of the controller's `RECOVERED` event, if it had one. A later recovery changes that time. */
  lastRecovery?: string | undefined;
}

export const RECOVERED = { reason: "Recovered", message: "passes are no longer failing" };
