import { SetupError } from "../../util/setup-error.ts";
import type { Cluster, Entry } from "./kubeconfig-files.ts";

/** The URL of the proxy to reach `server` through, if any. It may hold a password, so no message shows it. */
export function proxyFor(cluster: Entry<Cluster>, _server: URL, _env: NodeJS.ProcessEnv): string | undefined {
  const own = cluster.value["proxy-url"];
  if (own) return checkProxy(own, `The proxy-url of ${cluster.label}`);
  return undefined;
}

function checkProxy(text: string, origin: string): string {
  const url = URL.parse(text);
  const hasBadEscape = /%(?![\da-f]{2})/i.test(text);
  if (!url || !/^(https?|socks5h?):$/.test(url.protocol) || hasBadEscape) {
    throw new SetupError(
      `${origin} is not an http, https or socks5 URL. Write it as http://HOST:PORT, and percent-encode any password.`,
    );
  }
  // kubectl has the proxy resolve the server's name, which the library's agent spells socks5h.
  return url.href.replace(/^socks5:/, "socks5h:");
}
