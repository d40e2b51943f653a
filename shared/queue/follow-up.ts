import type { Outcome, Requeue } from "../reconcile/common/outcome.ts";
import type { Message } from "./message.ts";
import { type Carrier, parentOf } from "./trace-context.ts";

/** What a queue must have accepted before it lets go of a message. */
export interface FollowUp {
  wake: Message[];
  timer?: { message: Message; when: Requeue };
}

/** Doubles from 1 s to 512 s. */
function backoff(attempt: number): number {
  return 1000 * 2 ** Math.min(attempt, 9);
}

/** The one place where an outcome becomes queue actions. */
export function followUp(message: Message, outcome: Outcome): FollowUp {
  const { attempt = 0, type, controller, resource, namespace, name, source, since = Date.now() } = message;
  // A pass's own follow-up starts a new trace that links back to it, or one trace would grow for ever.
  const linked: Carrier | undefined = outcome.traceparent ? { links: [outcome.traceparent] } : undefined;
  const next = (cause: string, failures?: number): Message => ({
    type,
    controller,
    ...(type === "changed" && { resource, source }),
    namespace,
    name,
    cause,
    attempt: failures,
    ...linked,
  });
  switch (outcome.type) {
    case "done":
    case "pending":
      return { wake: [], timer: outcome.requeue && { message: next("timer"), when: outcome.requeue } };
    case "retry": {
      const { notBefore, within = Number.POSITIVE_INFINITY } = outcome;
      const when = notBefore ? { at: notBefore } : { after: Math.min(backoff(attempt), within) };
      return { wake: [], timer: { message: next("retry", attempt + 1), when } };
    }
    case "wake": {
      const parent = parentOf({ ...message, traceparent: outcome.traceparent ?? message.traceparent });
      return { wake: outcome.keys.map((key) => ({ type: "wake", ...key, cause: "reference", source, ...parent })) };
    }
    case "again": {
      // The first repeat does the work that the wake-up asked for, and so stays in its trace.
      const first = message.cause !== "again" && { source, ...parentOf(message) };
      return { wake: [{ ...next("again", attempt), build: message.build, ...first }] };
    }
    case "elsewhere": {
      const after = Math.min(Math.max((Date.now() - since) / 4, 1000), 60_000);
      const { due: _due, exact: _exact, ...unrun } = message;
      return { wake: [], timer: { message: { ...unrun, cause: "resent", attempt, since }, when: { after } } };
    }
    case "stalled":
    case "skipped":
      return { wake: [] };
  }
}
