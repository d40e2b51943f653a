import { handle, type LambdaEvent } from "hono/aws-lambda";
import { Api } from "../kube/api.ts";
import type { Transport } from "../kube/transport.ts";
import type { HostLogger } from "../observe/log.ts";
import { SqsWriter } from "../queue/sqs/relay.ts";
import type { SqsSender } from "../queue/sqs/sender.ts";
import { resyncRoutes } from "../sources/resync.ts";
import type { Plan } from "../sources/watch/plan.ts";
import type { Settings } from "./settings.ts";

/** What kubelatch itself reads of a function URL's event. */
export interface UrlEvent {
  requestContext?: { authorizer?: { iam?: unknown } };
}

export interface UrlResponse {
  statusCode: number;
  body: string;
}

export interface UrlOptions {
  plan: Plan;
  settings: Settings;
  log: HostLogger;
  transport: Transport;
  sender: SqsSender;
  /** Aborts when the function is out of time, which the caller then learns from a 503. */
  signal: AbortSignal;
}

/** Answers one request to the function URL. */
export function answer(event: UrlEvent, options: UrlOptions): Promise<UrlResponse> {
  const { plan, settings, log, transport, sender, signal } = options;
  const routes = resyncRoutes({
    plan,
    log,
    api: new Api({ ...transport, request: (request) => transport.request({ ...request, signal }) }),
    queue: new SqsWriter(sender),
    namespaces: settings.LATCH_NAMESPACES,
    // Lambda fills this in only after checking a signature. A URL that was made public leaves it out.
    auth: event.requestContext?.authorizer?.iam ? "iam" : { token: settings.LATCH_TOKEN },
  });
  return handle(routes)(event as LambdaEvent);
}
