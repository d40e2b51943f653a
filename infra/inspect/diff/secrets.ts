// A diff masks as a pass does. It keeps one `Secrets` for its whole run, which also covers objects and the console.
export { LAST_APPLIED, Secrets } from "../../../shared/reconcile/common/secrets.ts";
export { MASK } from "../../../shared/util/mask.ts";
