import type { Result } from "../define/result.ts";
import type { Kind, KubeObject } from "../kube/types.ts";
import { isObject, type JsonObject } from "../util/json.ts";
import { isSecret } from "./children/child-object.ts";
import { IntegerGuard } from "./common/integers.ts";
import { maskedLogger } from "./common/masked-log.ts";
import type { Pass } from "./common/pass-input.ts";
import { ReportMasker } from "./common/report-masker.ts";
import { Secrets } from "./common/secrets.ts";
import { checkResult } from "./status/result.ts";

/**
 * Stands between one pass and the outside. It sees every object that the pass reads or sends, masks secret values in
 * all that the pass reports, and refuses to write an integer that has been rounded.
 */
export class Boundary {
  /** The pass to run, with its transport and logger going through this boundary. */
  readonly pass: Pass;
  readonly masker: ReportMasker;
  readonly #secrets = new Secrets();
  readonly #integers = new IntegerGuard();

  constructor(pass: Pass) {
    this.#secrets.declare(pass.secrets ?? []);
    this.#secrets.open();
    this.pass = {
      ...pass,
      transport: this.#secrets.watch(this.#integers.watch(pass.transport)),
      log: maskedLogger(pass.log, this.#secrets),
    };
    this.masker = new ReportMasker(this.#secrets, this.pass.log);
  }

  /** Ends the pass: it no longer counts as running. */
  close(): void {
    this.#secrets.close();
  }

  /** Takes note of an object that did not come through the pass's own transport. */
  learn(object: KubeObject): void {
    if (object.apiVersion === "v1" && object.kind === "Secret") this.#secrets.learn(object);
    this.#integers.learn(object);
  }

  setPrimary(object: KubeObject): void {
    this.learn(object);
    this.masker.primary = object;
    this.#integers.primaryUid = object.metadata.uid;
  }

  /** Checks what the controller wants written to an object of `kind`, and learns its values if that is a Secret. */
  checkInput(what: string, kind: Kind, input: unknown): void {
    if (isSecret(kind)) this.#secrets.learn(input);
    this.#integers.checkInput(what, input);
  }

  /** Checks what the controller returned, and masks it. */
  checkResult(returned: unknown): Result<JsonObject> {
    if (isObject(returned)) {
      const { status, conditions } = returned;
      this.#integers.checkInput("cannot write the status", { status, conditions });
    }
    return this.masker.maskResult(checkResult(this.pass.controller, returned));
  }
}
