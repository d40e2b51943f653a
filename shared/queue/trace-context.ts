import type { SpanContext } from "@opentelemetry/api";
import * as z from "zod";

/** W3C trace context, as a message holds it. With no SDK and no caller's header, every field is absent. */
export interface Carrier {
  /** The span that the pass is a child of. */
  traceparent?: string | undefined;
  tracestate?: string | undefined;
  /** The `traceparent` of each other span that led to the pass: a folded wake-up, or the pass that set a timer. */
  links?: string[] | undefined;
}

const MOST_LINKS = 8;
/** No id may be all zeros. A later version may append fields, and version ff does not exist. */
const TRACEPARENT = /^(?!ff|00.{53}.)[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}(-|$)/;

const traceparent = z
  .string()
  .regex(TRACEPARENT)
  .overwrite((text) => `00${text.slice(2, 55)}`);

/** A field that cannot be used is dropped, since tracing must never cost a wake-up. */
export const carrierShape = {
  traceparent: traceparent.optional().catch(undefined),
  tracestate: z
    .string()
    .regex(/^[ -~]{1,512}$/)
    .optional()
    .catch(undefined),
  links: z.array(traceparent).max(MOST_LINKS).optional().catch(undefined),
};

/** The context in a request's headers, if they hold a sound one. */
export function readHeaders(header: (name: string) => string | undefined): Carrier {
  return parentOf({
    traceparent: carrierShape.traceparent.parse(header("traceparent")),
    tracestate: carrierShape.tracestate.parse(header("tracestate")),
  });
}

/** The parent alone, with no empty field, to spread into a message or into headers. */
export function parentOf({ traceparent, tracestate }: Carrier): { traceparent?: string; tracestate?: string } {
  if (!traceparent) return {};
  return tracestate ? { traceparent, tracestate } : { traceparent };
}

/** Takes a `traceparent` that has been checked. */
export function parseTraceparent(text: string): SpanContext {
  const [traceId, spanId, flags] = [text.slice(3, 35), text.slice(36, 52), text.slice(53, 55)];
  return { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true };
}

export function formatTraceparent({ traceId, spanId, traceFlags }: SpanContext): string {
  return `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, "0")}`;
}

/** One pass stands for two wake-ups. It keeps its parent, unless only the other has one that is recorded. */
export function foldTraces<T extends Carrier>(kept: T, other: Carrier): T {
  if (!other.traceparent && !other.links) return kept;
  const { traceparent, tracestate } = rank(other) > rank(kept) ? other : kept;
  const all = new Set([kept, other].flatMap((each) => [each.traceparent ?? [], each.links ?? []].flat()));
  const links = [...all].filter((each) => each !== traceparent).slice(0, MOST_LINKS);
  return { ...kept, traceparent, tracestate, links: links.length > 0 ? links : undefined };
}

function rank({ traceparent }: Carrier): number {
  return traceparent ? 1 + (parseTraceparent(traceparent).traceFlags & 1) : 0;
}
