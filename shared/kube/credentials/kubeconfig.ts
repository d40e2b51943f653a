import { X509Certificate } from "node:crypto";
import { dirname, resolve } from "node:path";
import { checkServerIdentity, type PeerCertificate } from "node:tls";
import { urlToHttpOptions } from "node:url";
import { SetupError } from "../../util/setup-error.ts";
import {
  bearer,
  type Credentials,
  clientCertificate,
  type Identity,
  type IdentitySource,
  readText,
  tokenFile,
} from "./credentials.ts";
import { execPlugin } from "./exec-plugin.ts";
import { type Cluster, type Entry, readContext, type User } from "./kubeconfig-files.ts";
import { authProvider } from "./kubeconfig-provider.ts";

/**
 * The credentials of one context, as kubectl reads them. The reader in @kubernetes/client-node is no substitute:
 * it ignores `tokenFile` and `as-groups`, and refuses files that share a name. Only `auth-provider` users go to it.
 */
export async function kubeconfigCredentials(
  list: string,
  context: string | undefined,
  env: NodeJS.ProcessEnv,
): Promise<Credentials> {
  const { cluster, user } = await readContext(list, context);
  const server = serverOf(cluster);
  const ca = await authorityOf(cluster);
  return {
    server,
    tls: {
      ca,
      servername: cluster.value["tls-server-name"] || undefined,
      rejectUnauthorized: !cluster.value["insecure-skip-tls-verify"],
    },
    headers: impersonation(user?.value ?? {}),
    createAgent: await proxyOf(cluster, server),
    ...(user ? await identityOf(user, cluster.value, ca, env) : fixed({})),
  };
}

function fixed(identity: Identity): IdentitySource {
  return { identity: () => identity };
}

function serverOf({ value: { server }, label }: Entry<Cluster>): string {
  const url = URL.parse(server.includes("://") ? server : `https://${server}`);
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new SetupError(`The server of ${label} is not an http or https URL. Write it as https://HOST:PORT.`);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

/** PEM that is given inline as `<field>-data`, or by path as `<field>`. */
async function pemOf<Field extends string>(
  { value, file, label }: Entry<{ [K in NoInfer<Field> | `${NoInfer<Field>}-data`]?: string | null }>,
  field: Field,
): Promise<string | undefined> {
  const [data, path] = [value[`${field}-data`], value[field]];
  if (data) return Buffer.from(data, "base64").toString();
  if (!path) return undefined;
  return readText(resolve(dirname(file), path), `the ${field} file`, `Correct ${field} of ${label}.`);
}

async function authorityOf(cluster: Entry<Cluster>): Promise<string | undefined> {
  const ca = await pemOf(cluster, "certificate-authority");
  if (ca === undefined) return undefined;
  if (cluster.value["insecure-skip-tls-verify"]) {
    throw new SetupError(
      `The ${cluster.label} has both a certificate authority and insecure-skip-tls-verify. Remove one of them.`,
    );
  }
  try {
    new X509Certificate(ca);
  } catch {
    throw new SetupError(
      `The certificate authority of ${cluster.label} is not a certificate. ` +
        "Give a PEM file as certificate-authority, or its base64 as certificate-authority-data.",
    );
  }
  return ca;
}

async function certificateOf(user: Entry<User>): Promise<Identity> {
  const cert = await pemOf(user, "client-certificate");
  if (cert === undefined) return {};
  const key = await pemOf(user, "client-key");
  if (!key) throw new SetupError(`The ${user.label} has a client certificate but no key. Add client-key.`);
  return clientCertificate(cert, key, `The client certificate and key of ${user.label}`);
}

async function identityOf(
  user: Entry<User>,
  cluster: Cluster,
  ca: string | undefined,
  env: NodeJS.ProcessEnv,
): Promise<IdentitySource> {
  const { value, file, label } = user;
  const certificate = await certificateOf(user);
  if (value.tokenFile) {
    return tokenFile(resolve(dirname(file), value.tokenFile), `Correct tokenFile of ${label}.`, certificate);
  }
  if (value.token) return fixed({ ...certificate, authorization: bearer(value.token, `The token of ${label}`) });
  if (value.username) {
    const pair = Buffer.from(`${value.username}:${value.password ?? ""}`);
    return fixed({ ...certificate, authorization: `Basic ${pair.toString("base64")}` });
  }
  if (value["auth-provider"]) return authProvider({ ...user, value: value["auth-provider"] }, certificate);
  if (certificate.cert) return fixed(certificate);
  if (value.exec) return execPlugin({ ...user, value: value.exec }, { cluster, ca, env });
  return fixed({});
}

/** Dropping these would act with more rights than the kubeconfig asks for. */
function impersonation(user: User): Record<string, string | string[]> {
  const headers: Record<string, string | string[]> = {};
  // Node writes a header's characters as Latin-1, and the server reads UTF-8.
  const bytes = (text: string): string => Buffer.from(text).toString("latin1");
  if (user.as) headers["impersonate-user"] = bytes(user.as);
  if (user["as-uid"]) headers["impersonate-uid"] = bytes(user["as-uid"]);
  if (user["as-groups"]?.length) headers["impersonate-group"] = user["as-groups"].map(bytes);
  for (const [key, values] of Object.entries(user["as-user-extra"] ?? {})) {
    headers[`impersonate-extra-${encodeURIComponent(key)}`] = values.map(bytes);
  }
  return headers;
}

async function proxyOf({ value, label }: Entry<Cluster>, server: string): Promise<Credentials["createAgent"]> {
  if (!value["proxy-url"]) return undefined;
  const proxy = URL.parse(value["proxy-url"]);
  const target = new URL(server);
  // Inside a tunnel to an IP address, Node would check the certificate against the wrong name.
  const name = value["tls-server-name"] || String(urlToHttpOptions(target).hostname);
  const tls = { checkServerIdentity: (_host: string, cert: PeerCertificate) => checkServerIdentity(name, cert) };
  if (proxy?.protocol === "socks5:") {
    const { SocksProxyAgent } = await import("socks-proxy-agent");
    // kubectl has the proxy resolve the server's name, which this library spells socks5h.
    proxy.protocol = "socks5h:";
    return (options) => new SocksProxyAgent(proxy, { ...options, ...tls });
  }
  if (!proxy || !/^https?:$/.test(proxy.protocol)) {
    throw new SetupError(
      `The proxy-url of ${label} is not an http, https or socks5 URL. Write it as http://HOST:PORT.`,
    );
  }
  const { HttpProxyAgent, HttpsProxyAgent } = await import("hpagent");
  const Agent = server.startsWith("https:") ? HttpsProxyAgent : HttpProxyAgent;
  // `host` goes into the CONNECT line as it is, so an IPv6 address keeps its brackets.
  return (options) => new Agent({ ...options, ...tls, proxy, host: target.hostname });
}
