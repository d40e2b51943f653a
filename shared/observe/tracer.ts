import { diag, type Tracer, type TracerProvider, trace } from "@opentelemetry/api";
import { waitAtMost } from "../util/alarm.ts";
import { messageOf } from "../util/text.ts";

/** Where every copy of the API in a process, bundled or not, keeps what an SDK has registered. */
const REGISTRY: unique symbol = Symbol.for("opentelemetry.js.api.1");
const registry = globalThis as { [REGISTRY]?: { version: string; trace?: Provider } };

interface Provider extends TracerProvider {
  getDelegate?(): Provider;
  forceFlush?(): Promise<void>;
}

/** The longest that an exporter may hold up a Lambda invocation, or a host that is stopping. */
const FLUSH_TIMEOUT = 2000;

let warned = false;

function provider(): Provider | undefined {
  const registered = registry[REGISTRY];
  if (!registered?.trace || registered.trace === trace.getTracerProvider()) return registered?.trace;
  // The API ignores an SDK that was registered through an older copy of itself, and says nothing.
  if (!warned) {
    const cause = `the OpenTelemetry SDK was set up with @opentelemetry/api ${registered.version}`;
    process.emitWarning(`kubelatch records no spans: ${cause}. Use 1.9 or a later 1.x`);
  }
  warned = true;
  return undefined;
}

/** `undefined` until an SDK has been set up, which is all that tracing costs without one. */
export function activeTracer(): Tracer | undefined {
  return provider()?.getTracer("kubelatch");
}

/** Has the SDK export the spans that it holds, and waits at most `limit` milliseconds. It never throws. */
export async function flushSpans(limit = FLUSH_TIMEOUT): Promise<void> {
  const proxy = provider();
  if (!proxy) return;
  try {
    await waitAtMost(Math.min(limit, FLUSH_TIMEOUT), (proxy.getDelegate?.() ?? proxy).forceFlush?.());
  } catch (error) {
    diag.warn(`kubelatch could not flush spans: ${messageOf(error)}`);
  }
}
