import { SetupError } from "../util/setup-error.ts";
import { messageOf, printable } from "../util/text.ts";
import { bearer, cachedIdentity, type Identity, type IdentitySource } from "./credentials.ts";
import type { AuthProvider, Entry } from "./kubeconfig-files.ts";

/** The library does not say when a token expires, so it is asked again this often. */
const TOKEN_LIFE = 10_000;
const FIX = "Renew its token by running kubectl once and start again, or use your provider's exec plugin instead.";

/** The token of an `auth-provider` user (oidc, gcp, azure), from @kubernetes/client-node. */
export async function authProvider(
  { value, label }: Entry<AuthProvider>,
  certificate: Identity,
): Promise<IdentitySource> {
  // Loaded on demand: it is slow to start, and no other kind of user needs it. Its index would add 2.5 MB to a bundle.
  const { KubeConfig } = await import("@kubernetes/client-node/dist/config.js");
  const library = new KubeConfig();
  library.loadFromOptions({
    // The library is asked for a header and sends nothing to the cluster, so it is not told of one.
    clusters: [],
    users: [{ name: "user", authProvider: { name: value.name, config: { ...value.config } } }],
    contexts: [{ name: "context", cluster: "cluster", user: "user" }],
    currentContext: "context",
  });
  const origin = `The auth-provider "${printable(value.name)}" of ${label}`;

  return cachedIdentity(async () => {
    const headers: Record<string, string> = {};
    await library.applyToHTTPSOptions({ headers }).catch((error: unknown) => {
      // A parser's message would quote the token.
      const why = error instanceof SyntaxError ? "its token is malformed" : printable(messageOf(error));
      throw new SetupError(`${origin} could not give a token (${why}). ${FIX}`);
    });
    // With no token the library sends the request as nobody, which would read as missing RBAC.
    if (!headers.Authorization) throw new SetupError(`${origin} is unknown, or has no unexpired token. ${FIX}`);
    const authorization = bearer(headers.Authorization.replace(/^Bearer /, ""), `The token of ${label}`);
    return { ...certificate, authorization, expiresAt: Date.now() + TOKEN_LIFE };
  });
}
