import { isApiError } from "../../kube/errors.ts";
import { objectsIn } from "../../kube/inexact-integers.ts";
import type { ApiRequest, Transport } from "../../kube/transport.ts";
import { isObject, jsonOf, valueAt } from "../../util/json.ts";
import { maskText, spellingsOf } from "../../util/mask.ts";

/** kubectl's copy of what it applied, which on a Secret holds the values again. */
export const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

const SECRETS_PATH = /^\/api\/v1(\/namespaces\/[^/]+)?\/secrets(\/|$)/;

/** One secret value. Its spellings are worked out only once there is text to mask. */
interface Value {
  bytes: Buffer;
  /** Whether it is one of `deploy.secrets`. */
  declared: boolean;
  spellings?: string[];
}

/** How many ended passes' Secrets are remembered, for a promise that fails after its pass. */
const REMEMBERED_PASSES = 32;

const running = new Set<Secrets>();
const ended: Secrets[] = [];

/** Masks text that belongs to no one pass, with the secret values of running and recent passes. */
export function maskRecentSecrets(text: string): string {
  return [...running, ...ended].reduce((rest, secrets) => secrets.mask(rest), text);
}

/** Collects the values of the Secrets that are read or sent, and masks them in text. */
export class Secrets {
  /** By their base64. */
  readonly #values = new Map<string, Value>();

  get isEmpty(): boolean {
    return this.#values.size === 0;
  }

  /** From `open` until a while after `close`, `maskRecentSecrets` masks these values too. */
  open(): void {
    running.add(this);
  }

  close(): void {
    running.delete(this);
    if (this.isEmpty) return;
    ended.push(this);
    if (ended.length > REMEMBERED_PASSES) ended.shift();
  }

  /** Adds values that come from the environment. */
  declare(texts: readonly string[]): void {
    for (const text of texts) this.#add(Buffer.from(text), true);
  }

  /** Adds the values of a Secret, or of a patch to one, however malformed it is. */
  learn(secret: unknown): void {
    if (!isObject(secret)) return;
    for (const encoded of leavesOf(secret.data)) {
      const bytes = Buffer.from(encoded, "base64");
      this.#add(bytes);
      // Plain text that was put in `data` by mistake is refused by the server, which quotes it.
      if (bytes.toString("base64") !== encoded) this.#add(Buffer.from(encoded));
    }
    for (const text of leavesOf(secret.stringData)) this.#add(Buffer.from(text));
    this.learn(jsonOf(String(valueAt(secret, ["metadata", "annotations", LAST_APPLIED]) ?? null)));
  }

  /** A transport that learns from every Secret that passes through it, in either direction. */
  watch(inner: Transport): Transport {
    return {
      ...inner,
      request: <T>(request: ApiRequest) =>
        SECRETS_PATH.test(request.path) ? this.#request<T>(inner, request) : inner.request<T>(request),
    };
  }

  /** Whether `text` is exactly one of the values, plain or in base64. */
  has(text: string): boolean {
    return [...this.#values].some(
      ([encoded, { bytes }]) => encoded === text || bytes.toString().trim() === text.trim(),
    );
  }

  /** `text` with every value masked, except those of Secrets for which `isExempt` holds in plain or in base64. */
  mask(text: string, isExempt?: (value: string) => boolean): string {
    return text === "" || this.isEmpty ? text : maskText(text, this.#spellings(isExempt));
  }

  *#spellings(isExempt: ((value: string) => boolean) | undefined): Generator<string> {
    for (const [encoded, value] of this.#values) {
      if (isExempt && !value.declared && (isExempt(encoded) || isExempt(value.bytes.toString().trim()))) continue;
      value.spellings ??= spellingsOf(value.bytes);
      yield* value.spellings;
    }
  }

  async #request<T>(inner: Transport, request: ApiRequest): Promise<T> {
    this.learn(request.body);
    try {
      const reply = await inner.request<T>(request);
      for (const secret of objectsIn(reply)) this.learn(secret);
      return reply;
    } catch (error) {
      if (isApiError(error)) this.learn({ data: valuesQuotedIn(error.message) });
      throw error;
    }
  }

  #add(bytes: Buffer, declared = false): void {
    const encoded = bytes.toString("base64");
    if (encoded !== "" && (declared || !this.#values.has(encoded))) this.#values.set(encoded, { bytes, declared });
  }
}

/** A refused patch quotes the Secret as it is stored, which may be newer than any reading that the pass has. */
function valuesQuotedIn(message: string): string[] {
  const maps = message.match(/"data\\*":\{[^}]*/g) ?? [];
  return maps.flatMap((map) => map.match(/(?<=":\\*")[A-Za-z0-9+/]+=*/g) ?? []);
}

/** Every scalar in a JSON value, as text. */
export function leavesOf(value: unknown): string[] {
  if (value === undefined || value === null) return [];
  return typeof value === "object" ? Object.values(value).flatMap(leavesOf) : [String(value)];
}
