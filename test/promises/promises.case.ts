import { passPromises } from "./passes.case.ts";
import { retryPromises } from "./retries.case.ts";
import { statusPromises } from "./status.case.ts";

/** The promises that hold on every queue. `start(rig, controllers, options)` runs an app on the one under test. */
export function promises(start) {
  passPromises(start);
  statusPromises(start);
  retryPromises(start);
}
