import type { Logger } from "../../define/context.ts";
import { stallReason } from "../../define/errors.ts";
import type { Result } from "../../define/result.ts";
import { isApiError } from "../../kube/errors.ts";
import type { KubeObject } from "../../kube/types.ts";
import type { JsonObject } from "../../util/json.ts";
import { abridge, messageOf, stackOf } from "../../util/text.ts";
import type { OutcomeDetails } from "./outcome.ts";
import { leavesOf, type Secrets } from "./secrets.ts";

/** In characters. An abridged message fits in a condition, which holds 4096 bytes. */
const LONGEST_MESSAGE = 4000;
const LONGEST_STACK = 8000;
/** The reasons that kubelatch throws with. Programs match on them, and they quote nothing. */
const OWN_REASONS = ["InvalidSpec", "InvalidChild", "UndeclaredAccess"];
/** The fields of a condition or an event that hold no free text. */
const FIXED_FIELDS = /^(type|status|reason)$|Time$/;

/** Masks secret values in what one pass reports: its result, its events and its failure. */
export class ReportMasker {
  primary: KubeObject | undefined;
  readonly #secrets: Secrets;
  readonly #log: Logger;
  /** Each status that this pass has already handed on to be written. */
  readonly #statuses: unknown[] = [];
  #warned = false;

  constructor(secrets: Secrets, log: Logger) {
    this.#secrets = secrets;
    this.#log = log;
  }

  maskResult(result: Result<JsonObject>): Result<JsonObject> {
    const masked = { ...result };
    if (!this.#secrets.isEmpty) {
      masked.status &&= this.#maskStatus(masked.status);
      masked.conditions &&= masked.conditions.map((condition) => this.maskNote(condition));
      masked.pending &&= this.maskNote(masked.pending);
    }
    this.#statuses.push(masked.status);
    return masked;
  }

  /** Masks a condition, an event or a `pending`. */
  maskNote<T extends { reason: string; message?: string }>(note: T): T {
    const masked = { ...note, reason: this.maskReason(note.reason) };
    for (const [field, value] of Object.entries<unknown>(note)) {
      // A message is turned into text when it is stored, whatever it is.
      const isText = field === "message" ? Boolean(value) : typeof value === "string";
      if (isText && !FIXED_FIELDS.test(field)) Reflect.set(masked, field, this.#secrets.mask(String(value)));
    }
    return masked;
  }

  maskReason(reason: string): string {
    return !reason || OWN_REASONS.includes(reason) ? reason : this.#secrets.mask(String(reason));
  }

  /** What may be said of something that was thrown. It is masked before it is cut, since half a value is not found. */
  describe(thrown: unknown): OutcomeDetails & { why: string; reason: string } {
    const why = abridge(this.#secrets.mask(messageOf(thrown)), LONGEST_MESSAGE);
    const rawStack = stackOf(thrown);
    const stack = rawStack && abridge(this.#secrets.mask(String(rawStack)), LONGEST_STACK);
    const stallsAs = stallReason(thrown);
    const reason = stallsAs === undefined ? "Retrying" : this.maskReason(stallsAs);
    return { why, stack, reason, refused: isApiError(thrown) };
  }

  /**
   * A status may hold the only record of an outside resource, which masking would lose for good. So a Secret's value
   * stays if it is a whole field, which is a deliberate copy, or if the primary already shows it.
   */
  #maskStatus(status: JsonObject): JsonObject {
    const { metadata, spec, status: earlier } = this.primary ?? {};
    const publicTexts = leavesOf([metadata?.name, metadata?.namespace, metadata?.uid, spec]);
    const storedFields = new Set(leavesOf([earlier, this.#statuses]));
    const wholeFields = new Set(leavesOf(status).map((text) => text.trim()));
    const isPublic = (secret: string): boolean =>
      wholeFields.has(secret) || publicTexts.some((text) => text.includes(secret));

    return JSON.parse(JSON.stringify(status), (field, value: unknown) => {
      if (typeof value !== "string") return value;
      const keepWhole = storedFields.has(value) || this.#secrets.has(value);
      const masked = this.#secrets.mask(value, (secret) => keepWhole || isPublic(secret));
      if (masked !== value && !this.#warned) {
        this.#warned = true;
        this.#log.warn({ field }, "masked a secret value in the status: leave it out of what is returned");
      }
      return masked;
    });
  }
}
