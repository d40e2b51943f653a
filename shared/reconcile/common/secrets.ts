import { isApiError } from "../../kube/errors.ts";
import { objectsIn } from "../../kube/inexact-integers.ts";
import type { ApiRequest, Transport } from "../../kube/transport.ts";
import { isObject, jsonOf, valueAt } from "../../util/json.ts";
import { DISTINCTIVE_LENGTH, maskText, spellingsOf } from "../../util/mask.ts";

/** kubectl's copy of what it applied, which on a Secret holds the values again. */
export const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

const SECRETS_PATH = /^\/api\/v1(\/namespaces\/[^/]+)?\/secrets(\/|$)/;

/** Keys of a Secret that name a thing and do not unlock it, such as `host`, `projectId` or `ca.crt`. */
const IDENTIFIER_KEY = /(id|arn|name|user|host|port|endpoint|region|zone|project|bucket|database|namespace|\.crt)$/i;
const CREDENTIAL_KEY = /pass|pwd|pin|token|secret|key/i;

/** One secret value. Its spellings are worked out only once there is text to mask. */
interface Value {
  bytes: Buffer;
  /** A `declared` value is one of `deploy.secrets`. An `identifier` may stand in a status field. */
  type: "declared" | "confidential" | "identifier";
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
    for (const text of texts) this.#add(Buffer.from(text), "declared");
  }

  /** Adds the values of a Secret, or of a patch to one, however malformed it is. */
  learn(secret: unknown): void {
    if (!isObject(secret)) return;
    for (const [key, encoded] of entriesOf(secret.data)) {
      const bytes = Buffer.from(encoded, "base64");
      this.#addEntry(key, bytes);
      // Plain text that was put in `data` by mistake is refused by the server, which quotes it.
      if (bytes.toString("base64") !== encoded) this.#addEntry(key, Buffer.from(encoded));
    }
    for (const [key, text] of entriesOf(secret.stringData)) this.#addEntry(key, Buffer.from(text));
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

  /** `text` with every value masked. For a status field, `isPublic` is given, and says which values can stay. */
  mask(text: string, isPublic?: (value: string) => boolean): string {
    return text === "" || this.isEmpty ? text : maskText(text, this.#spellings(isPublic));
  }

  *#spellings(isPublic: ((value: string) => boolean) | undefined): Generator<string> {
    for (const value of this.#values.values()) {
      const { type, bytes } = value;
      if (isPublic && type !== "declared" && (type === "identifier" || isPublic(bytes.toString().trim()))) continue;
      value.spellings ??= spellingsOf(bytes);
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

  #addEntry(key: string, bytes: Buffer): void {
    // A short value such as "true" or "Ready" is likely to be in a status by coincidence.
    const isOrdinary = bytes.length < DISTINCTIVE_LENGTH && !CREDENTIAL_KEY.test(key);
    this.#add(bytes, isOrdinary || IDENTIFIER_KEY.test(key) ? "identifier" : "confidential");
  }

  /** A value that is found under several keys counts as the most secret of them. */
  #add(bytes: Buffer, type: Value["type"]): void {
    const encoded = bytes.toString("base64");
    const known = this.#values.get(encoded)?.type ?? "identifier";
    if (encoded !== "" && known === "identifier") this.#values.set(encoded, { bytes, type });
  }
}

/** Each key of a Secret's `data` or `stringData` with its text, whatever shape those have been given. */
function entriesOf(data: unknown): [key: string, text: string][] {
  const entries = Object.entries(isObject(data) ? data : { data });
  return entries.flatMap(([key, value]) => leavesOf(value).map((text): [string, string] => [key, text]));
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
