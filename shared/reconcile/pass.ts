import type { Logger } from "../define/context.ts";
import type { Controller } from "../define/controller.ts";
import { isTerminalError, TerminalError } from "../define/errors.ts";
import type { Identity } from "../define/identity.ts";
import type { Api } from "../kube/api.ts";
import { isApiError } from "../kube/errors.ts";
import type { Transport } from "../kube/transport.ts";
import type { Condition, KubeObject } from "../kube/types.ts";
import { formatDuration } from "../util/duration.ts";
import { messageOf } from "../util/text.ts";
import { createContext } from "./context.ts";
import { type Key, type Lease, type Outcome, PassEnded } from "./outcome.ts";
import { parseObject } from "./parse.ts";
import { Reporter } from "./report.ts";
import { type Findings, readResult } from "./result.ts";
import { Scope } from "./scope.ts";

/** One run of one controller on one key. */
export interface Pass {
  readonly controller: Controller;
  readonly identity: Identity;
  readonly key: Key;
  /** What woke it. */
  readonly cause: string;
  readonly attempt: number;
  /** Milliseconds that the controller may take. */
  readonly timeout: number;
  readonly transport: Transport;
  readonly lease: Lease;
  readonly log: Logger;
}

export interface Ending {
  outcome: Outcome;
  condition?: Condition | undefined;
  /** What was thrown, if anything was. */
  error?: unknown;
}

/** Reporting has time of its own, so that a pass that ran out of time can still say so. */
const REPORT_TIMEOUT = 45_000;
/** A starting API server may briefly deny that a custom kind exists. After this many tries it is believed. */
const MISSING_KIND_ATTEMPTS = 4;

/** Turns a key into an outcome. It never throws, and knows no queue and no host. */
export async function runPass(pass: Pass): Promise<Ending> {
  const { transport, lease, timeout } = pass;
  const late = (): Error => new Error(`the pass did not finish within ${formatDuration(timeout)} (LATCH_TIMEOUT)`);
  const scope = new Scope(transport, lease, timeout, late);
  let reporter: Reporter | undefined;
  let ending: Ending;
  try {
    const [findings, reporting] = await scope.run(async () => {
      const object = await readPrimary(pass, scope.api);
      reporter = new Reporter(pass, object);
      return [await callController(pass, scope, object, reporter), reporter] as const;
    });
    await report(pass, async (api) => {
      await reporting.success(api, findings);
      await reporting.sendEvents(api);
    });
    ending = { outcome: { type: findings.pending ? "pending" : "done", requeue: findings.requeue } };
  } catch (error) {
    ending = await fail(pass, reporter, error);
  }
  // A successor that wrote nothing left no fence, so whatever this pass wrote late must be looked at again.
  return lease.held() ? { ...ending, condition: reporter?.condition } : { outcome: { type: "again" } };
}

async function readPrimary({ controller, key, attempt }: Pass, api: Api): Promise<KubeObject> {
  const object = await api.get(controller.for, key).catch((error: unknown) => {
    if (!isApiError(error, 404) || attempt < MISSING_KIND_ATTEMPTS) throw error;
  });
  if (!object) throw new PassEnded("skipped", "there is no such object");
  if (object.metadata.deletionTimestamp) throw new PassEnded("skipped", "the object is being deleted");
  return object;
}

async function callController(pass: Pass, scope: Scope, raw: KubeObject, reporter: Reporter): Promise<Findings> {
  const { controller } = pass;
  const { object, fault } = await parseObject(controller.for, raw);
  if (!object) throw new TerminalError("InvalidSpec", fault);
  return readResult(controller, await controller.reconcile(object, createContext(pass, scope, raw, reporter)));
}

async function fail(pass: Pass, reporter: Reporter | undefined, error: unknown): Promise<Ending> {
  if (error instanceof PassEnded) return { outcome: error.outcome, error };
  // The primary is about to go with its namespace.
  if (isApiError(error, 403) && error.causes.includes("NamespaceTerminating") && pass.key.namespace) {
    return { outcome: { type: "skipped" }, error };
  }
  const message = messageOf(error);
  const terminal = isTerminalError(error);
  if (!reporter) return { outcome: { type: "retry", message }, error };
  try {
    await report(pass, async (api) => {
      const verdict = terminal
        ? ({ state: "stalled", reason: error.reason, message } as const)
        : ({ state: "reconciling", reason: "Retrying", message } as const);
      await reporter.failure(api, verdict).catch(async (unreported: unknown) => {
        if (!(unreported instanceof PassEnded)) await reporter.sendEvents(api);
        throw unreported;
      });
      await reporter.sendEvents(api);
    });
    return { outcome: { type: terminal ? "stalled" : "retry", message }, error };
  } catch (unreported) {
    if (unreported instanceof PassEnded) return { outcome: unreported.outcome, error: unreported };
    return { outcome: { type: "retry", message: `${message} (not reported: ${messageOf(unreported)})` }, error };
  }
}

function report({ transport, lease }: Pass, work: (api: Api) => Promise<void>): Promise<void> {
  const scope = new Scope(transport, lease, REPORT_TIMEOUT, () => new Error("the status was not written in time"));
  return scope.run(() => work(scope.api));
}
