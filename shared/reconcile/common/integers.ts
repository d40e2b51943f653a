import { TerminalError } from "../../define/errors.ts";
import {
  describeInexact,
  type InexactInteger,
  inexactIntegersOf,
  MANY_DIGITS,
  mayBeRounded,
  objectsIn,
} from "../../kube/inexact-integers.ts";
import type { ApiRequest, Transport } from "../../kube/transport.ts";
import type { KubeObject } from "../../kube/types.ts";
import { formatPath, type JsonPath, visit } from "../../util/json.ts";
import { formatKey } from "./outcome.ts";

/** Keeps one pass from writing an integer that was rounded on its way in. Merely reading one is no fault. */
export class IntegerGuard {
  /** The integers that were rounded as the pass read them, by the digits that JavaScript prints for them. */
  readonly #sources = new Map<string, InexactInteger & { object: KubeObject }>();
  /** The uid of the primary, whose spec is at fault if an integer came from there. */
  primaryUid: string | undefined;

  learn(object: unknown): void {
    for (const integer of inexactIntegersOf(object)) {
      const printed = String(integer.value);
      if (printed !== integer.digits) this.#sources.set(printed, { ...integer, object: object as KubeObject });
    }
  }

  /** Throws if what a controller wants written holds a bigint, or a rounded integer, also as part of a string. */
  checkInput(what: string, input: unknown): void {
    if (!mayHoldLargeInteger(input)) return;
    visit(input, (value, path) => {
      if (typeof value === "bigint") {
        throw new Error(`${what}: ${formatPath(path)} is a bigint, which cannot be sent. Give a number or a string`);
      }
      const inText = typeof value === "string" && path.at(-1) !== "message";
      if (inText || typeof value === "number") this.#refuseRounded(what, value, path);
      if (typeof value === "number" && mayBeRounded(value)) {
        throw new Error(`${what}: ${describeInexact(path, String(value))}`);
      }
    });
  }

  /**
   * A transport that learns from every reply. It refuses a request that would send a rounded integer back, as a status
   * write may with what was there before.
   */
  watch(inner: Transport): Transport {
    return {
      ...inner,
      request: async <T>(request: ApiRequest) => {
        if (this.#sources.size > 0) {
          visit(request.body, (value, path) => {
            if (typeof value === "number") this.#refuseRounded("cannot write", value, path);
          });
        }
        const reply = await inner.request<T>(request);
        for (const object of objectsIn(reply)) this.learn(object);
        return reply;
      },
    };
  }

  #refuseRounded(what: string, value: string | number, path: JsonPath): void {
    for (const [printed] of String(value).matchAll(/-?\d{16,}/g)) {
      const source = this.#sources.get(printed);
      if (!source) continue;
      const fault = describeInexact(source.path, source.digits);
      const inSpec = source.object.metadata.uid === this.primaryUid && source.path[0] === "spec";
      if (inSpec) throw new TerminalError("InvalidSpec", fault);
      throw new Error(
        `${what}: ${formatPath(path)} is a rounded copy of ${formatKey(source.object.metadata)} ${fault}`,
      );
    }
  }
}

function mayHoldLargeInteger(input: unknown): boolean {
  try {
    return MANY_DIGITS.test(JSON.stringify(input));
  } catch {
    // JSON.stringify throws on a bigint.
    return true;
  }
}
