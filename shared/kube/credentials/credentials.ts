import { X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import type { Agent } from "node:http";
import { createSecureContext } from "node:tls";
import { SetupError } from "../../util/setup-error.ts";

/** The part of the credentials that can be rotated: how a request proves who we are, and which server it trusts. */
export interface Identity {
  /** The value of the Authorization header. */
  readonly authorization?: string | undefined;
  /** The certificate authorities, the client certificate and its key, in PEM. */
  readonly ca?: string | undefined;
  readonly cert?: string | undefined;
  readonly key?: string | undefined;
  /** An unused agent that makes connections with these certificates, perhaps through a proxy. */
  readonly agent?: Agent | undefined;
  /** The epoch time at which to fetch another identity. */
  readonly expiresAt: number;
}

export interface IdentitySource {
  /** Called before every attempt, so it must be cheap. */
  identity(): Identity | Promise<Identity>;
  /** The server answered 401 to `refused`, or TLS failed with it, so the next `identity()` should fetch another. */
  refresh(refused: Identity): void;
  /** Gives up a fetch that is under way. */
  close(): void;
}

/** Where an API server is, how to trust it, and who we are to it. */
export interface Credentials extends IdentitySource {
  /** An http or https URL, perhaps with a path prefix. It is shown in messages, so it holds no password. */
  readonly server: string;
  /** The name that the server's certificate must have, if that is not the URL's host. */
  readonly serverName?: string | undefined;
  /** Sent with every request. */
  readonly headers?: Record<string, string | string[]>;
}

/** Token and certificate files are read again this often, and at once when the server refuses what they held. */
export const REREAD_INTERVAL = 10_000;

/** Keeps what `load` gives until it expires or is refused. Callers share one `load` at a time. */
export function cachedIdentity(load: (wasRefused: boolean, signal: AbortSignal) => Promise<Identity>): IdentitySource {
  const closing = new AbortController();
  let current: Identity | undefined;
  let loading: Promise<Identity> | undefined;
  let wasRefused = false;
  const reload = async (): Promise<Identity> => {
    current = await load(wasRefused, closing.signal);
    wasRefused = false;
    return current;
  };
  return {
    identity() {
      if (current && !wasRefused && Date.now() < current.expiresAt) return current;
      loading ??= reload().finally(() => {
        loading = undefined;
      });
      return loading;
    },
    refresh(refused) {
      if (refused === current) wasRefused = true;
    },
    close: () => closing.abort(),
  };
}

/**
 * Wraps a read of files that are rotated. While they are missing or half written, the last good result is used.
 * Only a failure of the first read is thrown.
 */
export function keepLastGood<T>(read: (isReread: boolean) => Promise<T>): () => Promise<T> {
  let last: T | undefined;
  return async () => {
    try {
      last = await read(last !== undefined);
    } catch (error) {
      if (last === undefined) throw error;
    }
    return last;
  };
}

/** Reads a rotating token file, and gives the Authorization header for it. */
export function tokenFile(path: string, fix: string): () => Promise<string> {
  return keepLastGood(async () => bearer(await readText(path, "the token file", fix), `The token file ${path}`));
}

/** The Authorization header for a token. `origin` names it in the error, which never shows the token. */
export function bearer(token: string, origin: string): string {
  if (/^[\x20-\x7e]+$/.test(token.trim())) return `Bearer ${token.trim()}`;
  throw new SetupError(`${origin} is empty or is not a token. Give one token, on one line of ASCII.`);
}

/** Throws unless `pem` holds a certificate. On a reread the last one must be whole, as the file may be half written. */
export function checkAuthority(pem: string, isReread: boolean, origin: string): void {
  try {
    new X509Certificate(isReread ? pem.slice(pem.lastIndexOf("-----BEGIN CERTIFICATE")) : pem);
  } catch {
    throw new SetupError(
      `${origin} is not a certificate. Give a PEM file, or its base64 as certificate-authority-data.`,
    );
  }
}

/** Throws unless TLS can use the client certificate and key. `origin` names them in the error. */
export function checkKeyPair(cert: string, key: string | undefined, origin: string): void {
  try {
    // OpenSSL takes a certificate with no key, or an empty one, without complaint.
    createSecureContext({ cert: cert || "empty", key: key || "missing" });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new SetupError(`${origin} cannot be used (${code}). Give a matching pair in PEM, with no passphrase.`);
  }
}

/** A file's text, without its byte order mark. `what` and `fix` go into the error's message. */
export async function readText(path: string, what: string, fix: string): Promise<string> {
  try {
    return new TextDecoder().decode(await readFile(path));
  } catch (error) {
    throw new SetupError(`Cannot read ${what} ${path} (${(error as NodeJS.ErrnoException).code}). ${fix}`);
  }
}
