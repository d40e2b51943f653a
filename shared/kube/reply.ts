import type { ClientRequest, IncomingMessage } from "node:http";
import { jsonOf } from "../util/json.ts";
import { truncate } from "../util/text.ts";
import { ApiError, ConnectionError } from "./errors.ts";
import { recordInexactIntegers } from "./inexact-integers.ts";

/** A gateway's error page is no use in full. */
const LONGEST_TEXT_ERROR = 1024;
const KIND_IN_PATH = /\/apis\/([\w.-]+)\/([\w-]+)(?:\/namespaces\/[\w-]+)?\/([\w-]+)/;

function isJson(response: IncomingMessage): boolean {
  return response.headers["content-type"]?.startsWith("application/json") ?? false;
}

/** The parser's own message would quote the text, which may be a Secret. */
function parse(text: string): unknown {
  const value = jsonOf(text);
  if (value === undefined) throw new ConnectionError("the API server sent malformed JSON");
  return value;
}

/** The body of a 2xx reply: parsed if it is JSON, else text. */
export function bodyOf(response: IncomingMessage, text: string): unknown {
  if (text === "" || !isJson(response)) return text;
  const body = parse(text);
  recordInexactIntegers(body, text);
  return body;
}

/** The error for any other reply, whose body need not be what its content type says. */
export function refusalOf(response: IncomingMessage, text: string): ApiError {
  let body = jsonOf(text);
  if (body === undefined) body = truncate(text, LONGEST_TEXT_ERROR);
  const unknownPath = response.statusCode === 404 && text.trim() === "404 page not found";
  if (unknownPath) body = describeMissingKind(response) ?? body;
  return new ApiError(response.statusCode ?? 0, body, retryAfterOf(response));
}

/** The API server's answer for a kind that it does not serve names nothing, so the request's path has to. */
function describeMissingKind(response: IncomingMessage & { req?: ClientRequest }): string | undefined {
  const [, group, version, plural] = KIND_IN_PATH.exec(response.req?.path ?? "") ?? [];
  if (!plural) return undefined;
  return `the API server does not serve ${plural}.${group} in version ${version}: install its CRD, or check the group, version, plural and scope`;
}

function retryAfterOf({ headers: { "retry-after": header } }: IncomingMessage): number | undefined {
  if (!header) return undefined;
  // The header holds seconds or a date.
  const seconds = Number(header);
  const ms = Number.isNaN(seconds) ? Date.parse(header) - Date.now() : seconds * 1000;
  return Number.isFinite(ms) ? Math.max(0, ms) : undefined;
}

/** One JSON value a line. Chunks are pulled only as values are. */
export async function* jsonLines(chunks: AsyncIterable<string>): AsyncGenerator<unknown> {
  let rest = "";
  for await (const chunk of chunks) {
    const lines = chunk.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.trim() !== "") yield parse(line);
  }
  if (rest.trim() !== "") throw new ConnectionError("the stream from the API server ended in the middle of a line");
}
