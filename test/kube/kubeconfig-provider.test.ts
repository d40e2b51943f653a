import { join } from "node:path";
import { inspect } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { cluster, createNamespace } from "../support/cluster.ts";
import { account, config, failure, folder, openWith, whoAmI } from "./fixtures.ts";

const SECRET = "s3cr3t";
const part = (text: string) => Buffer.from(text).toString("base64url");
const provider = (name: string, settings: object) => config({ "auth-provider": { name, config: settings } });
const expired = `${part("{}")}.${part('{"exp":1}')}.${SECRET}`;

test("an oidc user is known by its id-token", async () => {
  const { name, token } = await account(await createNamespace(), "oidc");
  expect(await whoAmI(await openWith(provider("oidc", { "id-token": token, "client-id": "kubectl" })))).toBe(name);
});

test("a provider's command is run again once its token has expired", async () => {
  const other = await account(await createNamespace(), "other");
  const soon = new Date(Date.now() + 3_600_000);
  const answer = JSON.stringify({ token: other.token, expiry: "2999-01-01T00:00:00Z" });
  const dir = await folder({ helper: `#!/bin/sh\necho '${answer}'\n` });
  const command = { "cmd-path": join(dir, "helper"), "token-key": "{.token}", "expiry-key": "{.expiry}" };
  const transport = await openWith(
    provider("gcp", { ...command, "access-token": cluster.token, expiry: soon.toISOString() }),
  );
  expect(await whoAmI(transport)).toBe("admin");

  vi.useFakeTimers({ toFake: ["Date"], now: soon.getTime() + 1000 });
  onTestFinished(() => void vi.useRealTimers());
  expect(await whoAmI(transport)).toBe(other.name);
});

const renewable = { "client-id": "kubectl", "refresh-token": SECRET, "idp-issuer-url": "https://127.0.0.1:1" };

test.each([
  ["no name", config({ "auth-provider": { config: { "id-token": SECRET } } }), /auth-provider\.name/],
  ["an unknown name", provider("other", { token: SECRET }), /"other" of user "u".*is unknown.*exec plugin/],
  ["an expired token", provider("oidc", { "id-token": expired }), /no unexpired token.*Renew/],
  ["a renewal that fails", provider("oidc", { "id-token": expired, ...renewable }), /could not give a token.*Renew/],
  ["a malformed token", provider("oidc", { "id-token": `${part(SECRET)}.e30.e30` }), /token is malformed/],
])("a provider with %s is explained without showing a secret", async (_name, text, message) => {
  const error = await failure(openWith(text));
  expect(error).toMatchObject({ name: "SetupError", message: expect.stringMatching(message) });
  expect(inspect(error)).not.toContain(SECRET);
});
