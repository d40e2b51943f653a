/** Milliseconds that one attempt at a request may take, unless it gives a `timeout`. */
export const DEFAULT_TIMEOUT = 30_000;

/** One request to the API server. */
export interface ApiRequest {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** Already escaped, with no query. */
  path: string;
  /** Undefined values are left out. */
  query?: Record<string, string | number | boolean | undefined>;
  /** Sent as JSON. */
  body?: unknown;
  /** `application/json` unless given. */
  contentType?: string;
  /** `application/json` unless given. */
  accept?: string;
  /** Aborting rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Milliseconds that one attempt may take, to the last byte of the reply. 30 s unless given. */
  timeout?: number;
  /** Runs just before each attempt goes out. What it throws ends the request. */
  beforeSend?: () => void;
}

/**
 * Sends requests to the API server. A reply outside 2xx rejects with an `ApiError`, and no reply with a `ConnectionError`.
 * Rate limits, tracing and test faults are wrappers around a Transport. A wrapper spreads the one that it wraps, so
 * the members must be own properties.
 */
export interface Transport {
  /** The server's URL, for messages. */
  readonly server: string;
  /** The reply's body: parsed if it is JSON, else text. */
  request<T = unknown>(request: ApiRequest): Promise<T>;
  /**
   * Resolves once the server has accepted the request, with the reply's lines parsed as JSON.
   * The socket is read no faster than the lines are, and is closed when iteration ends.
   */
  stream<T = unknown>(request: ApiRequest): Promise<AsyncIterable<T>>;
  close(): void;
}
