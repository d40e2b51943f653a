// @kubernetes/client-node turns a context into certificates, an Authorization header and an agent. This file corrects
// it where it differs from kubectl, and test/kube/library-differences.test.ts shows each difference.
import type { Agent, RequestOptions } from "node:https";
import { dirname, resolve } from "node:path";
import { urlToHttpOptions } from "node:url";
// The package's index would load every API class and model as well.
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { SetupError } from "../../util/setup-error.ts";
import { messageOf, printable } from "../../util/text.ts";
import {
  bearer,
  type Credentials,
  cachedIdentity,
  checkAuthority,
  checkKeyPair,
  type Identity,
  keepLastGood,
  REREAD_INTERVAL,
  tokenFile,
} from "./credentials.ts";
import { runPlugin } from "./exec-plugin.ts";
import { type Cluster, type Entry, type KubeContext, readContext, type User } from "./kubeconfig-files.ts";
import { proxyFor } from "./proxy.ts";

const RENEW = "Renew its token by running kubectl once and start again, or use your provider's exec plugin instead.";

/** The credentials of one context, as kubectl reads them. */
export async function kubeconfigCredentials(
  list: string,
  contextName: string | undefined,
  env: NodeJS.ProcessEnv,
): Promise<Credentials> {
  const context = await readContext(list, contextName);
  const { cluster, user } = context;
  const server = serverOf(cluster);
  const config = libraryConfig(context, server, proxyFor(cluster, server, env));
  const readIdentity = keepLastGood((isReread) => libraryIdentity(config, context, isReread));
  const { exec, tokenFile: tokenPath } = user.value;
  const readToken =
    tokenPath && tokenFile(resolve(dirname(user.file), tokenPath), `Correct tokenFile of ${user.label}.`);

  let issued: Identity | undefined;
  const identities = cachedIdentity(async (wasRefused, signal) => {
    const identity = await readIdentity();
    const expiresAt = Date.now() + REREAD_INTERVAL;
    if (readToken) return { ...identity, authorization: await readToken(), expiresAt };
    // kubectl runs a plugin only for a user who has no other credentials.
    if (!exec || identity.authorization || identity.cert) return { ...identity, expiresAt };
    if (!issued || wasRefused || Date.now() >= issued.expiresAt) {
      issued = await runPlugin(user, exec, { cluster: cluster.value, ca: identity.ca, env, signal });
    }
    return { ...identity, ...issued, expiresAt: Math.min(expiresAt, issued.expiresAt) };
  });
  return {
    server: server.origin + server.pathname.replace(/\/+$/, ""),
    serverName: config.getCurrentCluster()?.tlsServerName,
    headers: impersonation(user.value),
    ...identities,
  };
}

function serverOf({ value: { server }, label }: Entry<Cluster>): URL {
  const url = URL.parse(server.includes("://") ? server : `https://${server}`);
  if (url && /^https?:$/.test(url.protocol)) return url;
  throw new SetupError(`The server of ${label} is not an http or https URL. Write it as https://HOST:PORT.`);
}

/** A KubeConfig that holds this one context. */
function libraryConfig(context: KubeContext, server: URL, proxy: string | undefined): KubeConfig {
  const cluster = withAbsolutePaths(context.cluster);
  cluster.server = server.href;
  cluster["proxy-url"] = proxy;
  // The library refuses plain HTTP without this.
  if (server.protocol === "http:") cluster["insecure-skip-tls-verify"] = true;

  const user = withAbsolutePaths(context.user);
  user.password ??= "";
  delete user.exec;
  if (user.token || user.tokenFile || user.username) delete user["auth-provider"];

  const name = "selected";
  const config = new KubeConfig();
  config.loadFromString(
    JSON.stringify({
      "current-context": name,
      contexts: [{ name, context: { cluster: name, user: name } }],
      clusters: [{ name, cluster }],
      users: [{ name, user }],
    }),
  );
  return config;
}

/** An entry's fields. A path is relative to the entry's own file, and inline data wins over it. */
function withAbsolutePaths({ value, file }: Entry<Record<string, unknown>>): Record<string, unknown> {
  const fields = { ...value };
  for (const field of ["certificate-authority", "client-certificate", "client-key"]) {
    const isPath = value[field] && !value[`${field}-data`];
    fields[field] = isPath ? resolve(dirname(file), String(value[field])) : undefined;
  }
  return fields;
}

/** What the library makes of the context, checked. It reads the certificate files anew each time. */
async function libraryIdentity(
  config: KubeConfig,
  { name, cluster, user }: KubeContext,
  isReread: boolean,
): Promise<Omit<Identity, "expiresAt">> {
  const provider = config.getCurrentUser()?.authProvider;
  const providerName = `The auth-provider "${printable(provider?.name ?? "")}" of ${user.label}`;
  const headers: Record<string, string> = {};
  const options: RequestOptions = { headers, rejectUnauthorized: true };
  await config.applyToHTTPSOptions(options).catch((error: NodeJS.ErrnoException) => {
    // A parser's message would quote the token.
    const why = error instanceof SyntaxError ? "its token is malformed" : printable(messageOf(error));
    if (provider && !error.syscall) throw new SetupError(`${providerName} could not give a token (${why}). ${RENEW}`);
    throw new SetupError(
      `Cannot read the certificates of context "${printable(name)}" (${why}). ` +
        "Correct its certificate-authority, client-certificate or client-key.",
    );
  });

  const ca = options.ca?.toString();
  if (ca !== undefined) {
    checkAuthority(ca, isReread, `The certificate authority of ${cluster.label}`);
    if (cluster.value["insecure-skip-tls-verify"]) {
      throw new SetupError(
        `The ${cluster.label} has both a certificate authority and insecure-skip-tls-verify. Remove one of them.`,
      );
    }
  }
  const cert = options.cert?.toString();
  const key = cert && options.key?.toString();
  if (cert !== undefined) checkKeyPair(cert, key, `The client-certificate and client-key of ${user.label}`);

  let authorization = options.auth ? `Basic ${Buffer.from(options.auth).toString("base64")}` : undefined;
  if (headers.Authorization && !user.value.tokenFile) {
    authorization = bearer(headers.Authorization.slice("Bearer ".length), `The token of ${user.label}`);
  }
  // With no token the library would send the request as nobody, which reads as missing RBAC.
  if (provider && !authorization)
    throw new SetupError(`${providerName} is unknown, or has no unexpired token. ${RENEW}`);
  const agent = options.agent as Agent & { proxy?: URL; proxyRequestOptions?: RequestOptions };
  if (agent.proxy instanceof URL) {
    // This agent mishandles IPv6. The server's address needs its brackets in the CONNECT line, and the proxy's has to
    // lose them to be dialled.
    agent.options.host = serverOf(cluster).hostname;
    agent.proxyRequestOptions = { hostname: urlToHttpOptions(agent.proxy).hostname };
  }
  return { authorization, ca, cert, key, agent };
}

/** The library sends only `as`. Dropping the rest would act with other rights than the kubeconfig asks for. */
function impersonation(user: User): Record<string, string[]> {
  const headers: Record<string, string[]> = {};
  const add = (suffix: string, values: string[]): void => {
    // Node writes a header's characters as Latin-1, and the server reads UTF-8.
    headers[`impersonate-${suffix}`] = values.map((value) => Buffer.from(value).toString("latin1"));
  };
  if (user.as) add("user", [user.as]);
  if (user["as-uid"]) add("uid", [user["as-uid"]]);
  add("group", user["as-groups"] ?? []);
  for (const [key, values] of Object.entries(user["as-user-extra"] ?? {}))
    add(`extra-${encodeURIComponent(key)}`, values);
  return headers;
}
