import { hash, timingSafeEqual } from "node:crypto";
import type { Context, MiddlewareHandler } from "hono";
import { HTTPException } from "hono/http-exception";
import { NOT_STARTED_HEADER } from "./post.ts";

/** The most bytes that a request's body may have. */
export const BODY_LIMIT = 16_384;

/** Thrown from a route, it answers `{ "error": why }`. */
export function refusal(
  status: 400 | 401 | 413 | 415 | 503,
  why: string,
  headers: Record<string, string> = {},
): HTTPException {
  const init = { status, headers: { "content-type": "application/json", ...headers } };
  return new HTTPException(status, { message: why, res: new Response(`${JSON.stringify({ error: why })}\n`, init) });
}

/** A 503 for a request on which nothing has been done. The header tells it from a proxy's, which proves no such thing. */
export function unavailable(why: string): HTTPException {
  return refusal(503, why, { [NOT_STARTED_HEADER]: "true" });
}

/** Digests have one length, so comparing them tells nothing of the token's. */
const digest = (text: string): Buffer => hash("sha256", text, "buffer");

/** Lets a request through only if it bears `token`. With no token, none does. */
export function requireToken(token: string | undefined): MiddlewareHandler {
  const denied = (why: string): HTTPException => refusal(401, why, { "www-authenticate": "Bearer" });
  return async (c, next) => {
    if (!token) throw denied("LATCH_TOKEN is not set on this host, so it refuses every request");
    const given = /^Bearer +(\S+)$/i.exec(c.req.header("authorization") ?? "")?.[1];
    if (!given) throw denied("there is no token: send the header Authorization: Bearer $LATCH_TOKEN");
    if (!timingSafeEqual(digest(given), digest(token))) throw denied("the token is not this host's LATCH_TOKEN");
    await next();
  };
}

/** Reads no further than the limit. Hono's own `bodyLimit` needs Node's `Request` replaced, which `listen` avoids. */
export async function readBody({ req }: Context): Promise<string> {
  const tooLarge = (): HTTPException => refusal(413, `the body is over the limit of ${BODY_LIMIT} bytes`);
  if (Number(req.header("content-length")) > BODY_LIMIT) throw tooLarge();
  const reader = req.raw.body?.getReader();
  const chunks: Uint8Array[] = [];
  for (let size = 0; size <= BODY_LIMIT; ) {
    const chunk = await reader?.read().catch(() => Promise.reject(refusal(400, "the body was cut short")));
    if (!chunk?.value) return new TextDecoder().decode(Buffer.concat(chunks));
    chunks.push(chunk.value);
    size += chunk.value.length;
  }
  throw tooLarge();
}
