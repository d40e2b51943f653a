import type { Context } from "../define/context.ts";
import type { Controller } from "../define/controller.ts";
import type { Resource } from "../define/resource.ts";
import type { Result } from "../define/result.ts";
import { objectsIn } from "../kube/inexact-integers.ts";
import type { ApiRequest, Transport } from "../kube/transport.ts";
import type { KubeObject } from "../kube/types.ts";
import { isObject, type JsonObject } from "../util/json.ts";
import { IntegerGuard } from "./common/integers.ts";
import { maskedLogger } from "./common/masked-log.ts";
import type { Pass } from "./common/pass-input.ts";
import { warnIfInvalid } from "./common/reader.ts";
import { ReportMasker } from "./common/report-masker.ts";
import type { Scope } from "./common/scope.ts";
import { Secrets } from "./common/secrets.ts";
import { checkResult } from "./status/result.ts";

function isSecretKind({ group, kind }: Resource): boolean {
  return group === "" && kind === "Secret";
}

/**
 * Stands between one pass and the outside. It sees every object that the pass reads or sends, masks secret values in
 * all that the pass reports, and refuses to write an integer that has been rounded.
 */
export class Boundary {
  /** The pass to run, with its transport, logger and `onFailure` going through this boundary. */
  readonly pass: Pass;
  readonly masker: ReportMasker;
  readonly #secrets = new Secrets();
  readonly #integers = new IntegerGuard();
  readonly #events: (() => void)[] = [];

  constructor(pass: Pass) {
    this.#secrets.declare(pass.secrets ?? []);
    this.#secrets.open();
    this.pass = {
      ...pass,
      controller: this.#guardHook(pass.controller),
      transport: this.#secrets.watch(this.#guardTransport(pass.transport)),
      log: maskedLogger(pass.log, this.#secrets),
    };
    this.masker = new ReportMasker(this.#secrets, this.pass.log);
  }

  /** Ends the pass: hands the controller's events on, masked, and stops counting it as running. */
  close(): void {
    for (const add of this.#events.splice(0)) add();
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

  /** Makes `ctx` check and mask what the controller hands it. */
  guardContext(ctx: Context, scope: Scope): Context {
    const { apply, ensure, sync, patch, applyMetadata, owned, saveStatus, event } = ctx;
    const integers = this.#integers;
    const secrets = this.#secrets;
    const checkChild = (kind: Resource, child: unknown): void => {
      if (isSecretKind(kind)) secrets.learn(child);
      // A child's status is never sent, and is there only when a reading of the child is passed back in.
      if (isObject(child)) integers.checkInput(`cannot write a ${kind.kind}`, { ...child, status: undefined });
    };
    const guarded: Partial<Context> = {
      async apply(kind, child, options) {
        checkChild(kind, child);
        return apply(kind, child, options);
      },
      async ensure(kind, child, options) {
        checkChild(kind, child);
        return ensure(kind, child, options);
      },
      async sync(kind, children, options) {
        for (const child of children) checkChild(kind, child);
        return sync(kind, children, options);
      },
      async patch(kind, target, changes, options) {
        if (isSecretKind(kind)) secrets.learn(changes);
        integers.checkInput(`cannot patch a ${kind.kind}`, changes);
        return patch(kind, target, changes, options);
      },
      async applyMetadata(metadata) {
        integers.checkInput("cannot write the metadata", metadata);
        return applyMetadata(metadata);
      },
      owned: async (kind, where) => warnIfInvalid(this.pass.log, kind, await owned(kind, where)),
      saveStatus: async (partial) => {
        // A field that is given as undefined is dropped from the status, so its key has to stay.
        const blanks = Object.fromEntries(Object.keys(partial ?? {}).map((field) => [field, undefined]));
        try {
          return saveStatus({ ...blanks, ...this.checkResult({ status: partial }).status });
        } catch (error) {
          // Nothing may follow progress that was not saved, whatever the controller goes on to catch.
          return scope.end(error as Error);
        }
      },
      // An event may quote a value before the pass puts it in a Secret, so it is masked when the pass ends.
      event: ({ type, reason, message, once }) => {
        const input = { type, reason, message: String(message), once };
        this.#events.push(() => event(this.masker.maskNote(input)));
      },
    };
    return Object.assign(ctx, guarded);
  }

  /** Checks what the controller returned, and masks it. */
  checkResult(returned: unknown): Result<JsonObject> {
    if (isObject(returned)) {
      const { status, conditions } = returned;
      this.#integers.checkInput("cannot write the status", { status, conditions });
    }
    return this.masker.maskResult(checkResult(this.pass.controller, returned));
  }

  #guardHook(controller: Controller): Controller {
    const { onFailure } = controller;
    if (!onFailure) return controller;
    return {
      ...controller,
      onFailure: (failure, earlier) => {
        const { reason, ...result } = onFailure(failure, earlier) ?? {};
        return { ...this.checkResult(result), reason: reason && this.masker.maskReason(reason) };
      },
    };
  }

  #guardTransport(inner: Transport): Transport {
    return {
      server: inner.server,
      request: async <T>(request: ApiRequest) => {
        this.#integers.checkBody(request.body);
        const reply = await inner.request<T>(request);
        for (const object of objectsIn(reply)) this.#integers.learn(object);
        return reply;
      },
      stream: (request) => inner.stream(request),
      close: () => inner.close(),
    };
  }
}
