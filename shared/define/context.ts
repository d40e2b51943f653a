import type { InputOf, ObjectOf, Resource, StatusOf } from "./resource.ts";

interface LogMethod {
  (message: string): void;
  (fields: object, message: string): void;
}

/** Writes JSON lines. Fields come before the message, as in pino. */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

export interface EventInput {
  /** `"Normal"` unless given. */
  type?: "Normal" | "Warning";
  reason: string;
  message: string;
}

/** What a pass can do. Once the pass has ended or its deadline has passed, every call fails. */
export interface Context<R extends Resource = Resource> {
  /** The object as it is now, or `undefined`. It looks in the primary's namespace unless told another. */
  get<K extends Resource>(kind: K, name: string, options?: { namespace?: string }): Promise<ObjectOf<K> | undefined>;
  /**
   * Makes a child match `object` by server-side apply, and returns it as it then is.
   * Fields applied before and now left out are dropped. An object that is not ours is never taken over.
   */
  apply<K extends Resource>(kind: K, object: InputOf<K>): Promise<ObjectOf<K>>;
  /** The status fields that this controller wrote earlier, for carrying history forward. */
  readonly status: Partial<StatusOf<R>>;
  /** Records a Kubernetes event on the primary when the pass ends. Events are best effort. */
  event(event: EventInput): void;
  /** Names the controller, key and pass on every line. */
  readonly log: Logger;
  /** Aborts at the pass's deadline. Hand it to every outside call. */
  readonly signal: AbortSignal;
  /** How many passes on this key have failed in a row. */
  readonly attempt: number;
}
