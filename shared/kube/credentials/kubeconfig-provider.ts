import type { Authenticator } from "@kubernetes/client-node/dist/auth.js";
import { SetupError } from "../../util/setup-error.ts";
import { messageOf, printable } from "../../util/text.ts";
import { bearer, cachedIdentity, type Identity, type IdentitySource } from "./credentials.ts";
import type { AuthProvider, Entry } from "./kubeconfig-files.ts";

/** The library does not say when a token expires, so it is asked again this often. */
const TOKEN_LIFE = 10_000;
const FIX = "Renew its token by running kubectl once and start again, or use your provider's exec plugin instead.";

/** Each is loaded by itself, and on demand: the library's KubeConfig would add 0.8 MB to every bundle. */
const PROVIDERS: Record<string, () => Promise<Authenticator>> = {
  oidc: async () => new (await import("@kubernetes/client-node/dist/oidc_auth.js")).OpenIDConnectAuth(),
  gcp: async () => new (await import("@kubernetes/client-node/dist/gcp_auth.js")).GoogleCloudPlatformAuth(),
  azure: async () => new (await import("@kubernetes/client-node/dist/azure_auth.js")).AzureAuth(),
};

/** The token of an `auth-provider` user (oidc, gcp, azure), from @kubernetes/client-node. */
export async function authProvider(
  { value, label }: Entry<AuthProvider>,
  certificate: Identity,
): Promise<IdentitySource> {
  const library = Object.hasOwn(PROVIDERS, value.name) ? await PROVIDERS[value.name]?.() : undefined;
  const user = { name: "user", authProvider: { name: value.name, config: { ...value.config } } };
  const origin = `The auth-provider "${printable(value.name)}" of ${label}`;

  return cachedIdentity(async () => {
    const headers: Record<string, string> = {};
    await library?.applyAuthentication(user, { headers }).catch((error: unknown) => {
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
