import type { Outcome, Requeue } from "../reconcile/outcome.ts";
import type { Message } from "./message.ts";

/** What a queue must have accepted before it lets go of a message. */
export interface FollowUp {
  wake: Message[];
  timer?: { message: Message; when: Requeue };
}

/** Doubles from 1 s to 512 s. */
export function backoff(attempt: number): number {
  return 1000 * 2 ** Math.min(attempt, 9);
}

/** The one place where an outcome becomes queue actions. */
export function followUp(message: Message, outcome: Outcome): FollowUp {
  const { attempt = 0 } = message;
  const { due: _due, exact: _exact, build: _build, since = Date.now(), ...subject } = message;
  const next = (cause: string, failures?: number): Message => ({ ...subject, cause, attempt: failures });
  switch (outcome.type) {
    case "done":
    case "pending":
      return { wake: [], timer: outcome.requeue && { message: next("timer"), when: outcome.requeue } };
    case "retry": {
      const { notBefore, within = Number.POSITIVE_INFINITY } = outcome;
      const when = notBefore ? { at: notBefore } : { after: Math.min(backoff(attempt), within) };
      return { wake: [], timer: { message: next("retry", attempt + 1), when } };
    }
    case "wake":
      return { wake: outcome.keys.map((key) => ({ type: "wake", ...key, cause: "reference" })) };
    case "again":
      return { wake: [{ ...next("again", attempt), build: message.build }] };
    case "elsewhere": {
      const after = Math.min(Math.max((Date.now() - since) / 4, 1000), 60_000);
      return {
        wake: [],
        timer: { message: { ...next("resent", attempt), build: message.build, since }, when: { after } },
      };
    }
    case "stalled":
    case "skipped":
      return { wake: [] };
  }
}
