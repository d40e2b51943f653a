import { readFile } from "node:fs/promises";
import type { Agent } from "node:http";
import type { AgentOptions } from "node:https";
import { createSecureContext } from "node:tls";
import { SetupError } from "../../util/setup-error.ts";

/** What one request proves itself with. */
export interface Identity {
  /** The value of the Authorization header. */
  readonly authorization?: string | undefined;
  /** A client certificate and its key, in PEM. */
  readonly cert?: string | undefined;
  readonly key?: string | undefined;
  /** The epoch time at which to fetch another. */
  readonly expiresAt?: number | undefined;
}

export interface IdentitySource {
  /** Called before every attempt, so it must be cheap. */
  identity(): Identity | Promise<Identity>;
  /** The server answered 401 to `refused`, so the next `identity()` should fetch another. */
  refresh?(refused: Identity): void;
  /** Gives up a fetch that is under way. */
  close?(): void;
}

/** Where an API server is, how to trust it, and who we are to it. */
export interface Credentials extends IdentitySource {
  /** An http or https URL, perhaps with a path prefix. It is shown in messages, so it holds no password. */
  readonly server: string;
  readonly tls?: { ca?: string | undefined; servername?: string | undefined; rejectUnauthorized?: boolean };
  /** Sent with every request. */
  readonly headers?: Record<string, string | string[]>;
  /** Makes the pool, if connections are not direct. */
  createAgent?(options: AgentOptions): Agent;
}

/** As often as client-go reads it. The kubelet replaces a token minutes before it expires. */
const TOKEN_FILE_LIFE = 60_000;

/** Keeps what `load` gives until it expires or is refused. Callers share one `load` at a time. */
export function cachedIdentity(load: (signal: AbortSignal) => Promise<Identity>): IdentitySource {
  const closing = new AbortController();
  let current: Identity | undefined;
  let loading: Promise<Identity> | undefined;
  const reload = async (): Promise<Identity> => {
    current = await load(closing.signal);
    return current;
  };
  return {
    identity() {
      if (current && Date.now() < (current.expiresAt ?? Number.POSITIVE_INFINITY)) return current;
      loading ??= reload().finally(() => {
        loading = undefined;
      });
      return loading;
    },
    refresh(refused) {
      if (refused === current) current = undefined;
    },
    close: () => closing.abort(),
  };
}

/** The Authorization header for a token. `origin` names it in the error, which never shows the token. */
export function bearer(token: string, origin: string): string {
  if (/^[\x20-\x7e]+$/.test(token.trim())) return `Bearer ${token.trim()}`;
  throw new SetupError(`${origin} is empty or is not a token. Give one token, on one line of ASCII.`);
}

/** A certificate and key that TLS can use. `origin` names them in the error. */
export function clientCertificate(cert: string, key: string, origin: string): Identity {
  try {
    createSecureContext({ cert, key });
    return { cert, key };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new SetupError(`${origin} cannot be used (${code}). Give a matching pair in PEM, with no passphrase.`);
  }
}

/** A file's text, without its byte order mark. `what` and `fix` word the error. */
export async function readText(path: string, what: string, fix: string): Promise<string> {
  try {
    return new TextDecoder().decode(await readFile(path));
  } catch (error) {
    throw new SetupError(`Cannot read ${what} ${path} (${(error as NodeJS.ErrnoException).code}). ${fix}`);
  }
}

/** A token that is read again as it rotates. While the file is unreadable or half written, the last token stands. */
export function tokenFile(path: string, fix: string, certificate: Identity = {}): IdentitySource {
  let authorization: string | undefined;
  return cachedIdentity(async () => {
    try {
      authorization = bearer(await readText(path, "the token file", fix), `The token file ${path}`);
    } catch (error) {
      if (authorization === undefined) throw error;
    }
    return { ...certificate, authorization, expiresAt: Date.now() + TOKEN_FILE_LIFE };
  });
}
