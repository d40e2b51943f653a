import { isObject } from "../util/json.ts";
import { retry } from "../util/retry.ts";
import { isSetupError, SetupError } from "../util/setup-error.ts";
import { messageOf, printable } from "../util/text.ts";
import { type ConnectionError, isApiError, isConnectionError } from "./errors.ts";
import { causeCode } from "./exchange.ts";
import type { Transport } from "./transport.ts";

const PROBE_TIMEOUT = 15_000;
const PROBE_ATTEMPTS = 4;
const CHECK_ADDRESS =
  "check that the cluster is running, the server in the kubeconfig, and any proxy-url or HTTPS_PROXY";

/** Fixes by Node's error code. The first match wins. */
const TLS_FIXES: [RegExp, string][] = [
  [/ALTNAME/, "use an address that its certificate names, or set tls-server-name in the kubeconfig"],
  [/^CERT_(HAS_EXPIRED|NOT_YET_VALID)/, "renew the server's certificate, or correct this machine's clock"],
  [/^ERR_SSL_.*ALERT_.*(CERTIFICATE|UNKNOWN_CA)/, "give a client certificate that the server accepts"],
  [/^EPROTO$|^ERR_SSL_/, "check that this address and port serve https, and accept the client certificate if any"],
  [/CERT|^UNABLE_TO_|^INVALID_CA/, "set certificate-authority in the kubeconfig to this cluster's own"],
];

/** One line on why a request to `server` failed, and what to do about it. It is safe to print. */
export function explainFailure(error: unknown, server?: string): string {
  return printable(explain(error, server ? `the API server at ${server}` : "the API server"));
}

function explain(error: unknown, server: string): string {
  if (isConnectionError(error)) return explainConnection(error, server);
  if (!isApiError(error)) return messageOf(error);
  const said = `(${error.code}: ${error.message})`;
  if (error.code === 401) {
    return `The credentials were not accepted by ${server} ${said}: log in again, or renew the token or client certificate.`;
  }
  if (error.code === 403) {
    const fix = error.message.includes("system:anonymous")
      ? "give the kubeconfig's context a user with credentials"
      : "grant this user that permission with a Role or ClusterRole and a binding";
    return `Permission was denied by ${server} ${said}: ${fix}.`;
  }
  if (error.code === 400 && error.message.includes("HTTP request to an HTTPS server")) {
    return `Plain HTTP was refused by ${server}: begin the server in the kubeconfig with https://.`;
  }
  return `A request was refused by ${server} ${said}.`;
}

function explainConnection(error: ConnectionError, server: string): string {
  const { cause, message } = error;
  if (isSetupError(cause)) return cause.message;
  const code = causeCode(error);
  const fix = TLS_FIXES.find(([pattern]) => pattern.test(code))?.[1];
  if (fix) return `TLS failed with ${server} (${code}): ${fix}.`;
  const detail = cause instanceof Error ? cause.message.trim() : "";
  return `Cannot reach ${server} (${detail || code || message}): ${CHECK_ADDRESS}.`;
}

/** Throws a `SetupError` unless the server can be reached and accepts our credentials. */
export async function checkConnection(transport: Transport): Promise<void> {
  let reply: unknown;
  try {
    // Every authenticated user may read /api, and nobody else. /version would answer anyone.
    reply = await retry(() => transport.request({ method: "GET", path: "/api", timeout: PROBE_TIMEOUT }), {
      shouldRetry: (error, failures) => failures < PROBE_ATTEMPTS && causeCode(error) === "ECONNRESET",
    });
  } catch (error) {
    // An overloaded server has been reached, and the requests that follow are retried until it recovers.
    if (isApiError(error) && (error.code >= 500 || error.code === 429)) return;
    if (!isApiError(error, 404)) throw new SetupError(explainFailure(error, transport.server), { cause: error });
  }
  if (!isObject(reply) || reply.kind !== "APIVersions") {
    throw new SetupError(
      `${transport.server} answers, but not as a Kubernetes API server: correct the server in the kubeconfig.`,
    );
  }
}
