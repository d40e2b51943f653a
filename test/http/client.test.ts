import { createHash, createHmac } from "node:crypto";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { lambdaRegion } from "../../infra/cli/resync.ts";
import { readSettings } from "../../shared/hosts/settings.ts";
import { createNamespace } from "../support/cluster.ts";
import { startCli, tempFolder } from "../support/process.ts";
import { Rig, until } from "../support/rig.ts";
import { controller, TOKEN, urlOf } from "./support.ts";

async function resync(args, env = {}) {
  const cli = startCli(["resync", ...args], { env });
  return { code: await cli.exited, output: cli.stdout() + cli.stderr() };
}

const failed = (why) => ({ code: 1, output: expect.stringMatching(new RegExp(`^kubelatch: .*${why}.*\n$`)) });

function openRig() {
  const rig = new Rig();
  onTestFinished(() => rig.close());
  return rig;
}

test("the command wakes what its flags name, and says why when it cannot", async () => {
  const rig = openRig();
  rig.namespace = await createNamespace();
  const Widget = await rig.widget();
  await Promise.all([rig.put(Widget, "a", {}, { labels: { tier: "web" } }), rig.put(Widget, "b")]);
  const host = await rig.start([controller(Widget)], { LATCH_TOKEN: TOKEN });
  await Promise.all([rig.condition(Widget, "a"), rig.condition(Widget, "b")]);
  const env = { LATCH_TOKEN: TOKEN, LATCH_URL: urlOf(host) };

  const flags = ["--url", `${urlOf(host)}/resync`, "-c", "widget", "-n", rig.namespace, "-l", "tier=web"];
  expect(await resync(flags, { LATCH_TOKEN: TOKEN })).toEqual({ code: 0, output: "queued 1 wake-up\n" });
  await until(() => expect(rig.logs).toContainEqual(expect.objectContaining({ cause: "resync" })));
  expect(await resync([], env)).toEqual({ code: 0, output: "queued 2 wake-ups\n" });
  expect(await resync(["--name", "../../secrets"], env)).toEqual(failed("400 .name is not a legal object name"));
  expect(await resync([], { ...env, LATCH_TOKEN: "wrong" })).toEqual(failed("401 .the token is not this host's"));
  expect(await resync([], { ...env, LATCH_TOKEN: undefined })).toEqual(failed("LATCH_TOKEN is not set"));
  expect(await resync([], { ...env, LATCH_URL: undefined })).toEqual(failed("Give --url or set LATCH_URL"));
  expect(await resync(["--url", `127.0.0.1:${host.port}`], env)).toEqual(failed("must start with http://"));

  const proxy = await rig.proxy({ target: urlOf(host) });
  const headers = { location: `${proxy.url}/moved` };
  proxy.use(() => ({ status: 307, headers, body: `moved, ${TOKEN}` }));
  expect(await resync(["--url", proxy.url], env)).toEqual(failed("moved, .token.*Redirects are not followed"));
  expect(proxy.requests).toHaveLength(1);
  await host.stop();
  expect(await resync([], env)).toEqual(failed("ECONNREFUSED.*that the host is running"));
});

test("a signed request carries the signature that Signature Version 4 defines, and no token", async () => {
  const proxy = await openRig().proxy();
  proxy.use(() => ({ status: 202, body: { queued: 0 } }));
  const none = join(tempFolder(), "none");
  const inherited = Object.keys(process.env).filter((name) => name.startsWith("AWS_"));
  const bare = {
    ...Object.fromEntries(inherited.map((name) => [name, undefined])),
    AWS_EC2_METADATA_DISABLED: "true",
    AWS_ENDPOINT_URL: proxy.url,
    AWS_CONFIG_FILE: none,
    AWS_SHARED_CREDENTIALS_FILE: none,
    LATCH_TOKEN: TOKEN,
  };
  const args = ["--url", proxy.url, "--sign", "eu-west-1", "--name", "é"];
  expect(await resync(args, bare)).toEqual(failed("cannot sign the request.*AWS_PROFILE"));
  const env = { ...bare, AWS_ACCESS_KEY_ID: "id", AWS_SECRET_ACCESS_KEY: "secret", AWS_SESSION_TOKEN: "session" };
  expect(await resync(args, env)).toEqual({ code: 0, output: "queued 0 wake-ups: no object matches\n" });

  const [{ headers, body, path }] = proxy.requests;
  const sha256 = (text) => createHash("sha256").update(text).digest("hex");
  const names = ["host", "x-amz-content-sha256", "x-amz-date", "x-amz-security-token"];
  const lines = names.map((name) => `${name}:${headers[name]}`);
  const canonical = ["POST", path, "", ...lines, "", names.join(";"), sha256(body)].join("\n");
  const scope = [headers["x-amz-date"].slice(0, 8), "eu-west-1", "lambda", "aws4_request"];
  const signed = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope.join("/"), sha256(canonical)].join("\n");
  const signature = [...scope, signed].reduce(
    (key, text) => createHmac("sha256", key).update(text).digest(),
    "AWS4secret",
  );
  expect(headers.authorization).toBe(
    `AWS4-HMAC-SHA256 Credential=id/${scope.join("/")}, SignedHeaders=${names.join(";")}, Signature=${signature.toString("hex")}`,
  );
  expect(JSON.stringify(headers)).not.toContain(TOKEN);
});

test("only a Lambda URL is signed for unasked", () => {
  expect(lambdaRegion(new URL("https://abc123.lambda-url.eu-west-1.on.aws/"))).toBe("eu-west-1");
  expect(lambdaRegion(new URL("https://abc123.lambda-url.eu-west-1.on.aws.example.com/"))).toBeUndefined();
});

test("a bad setting's error holds no token and no password", () => {
  expect(() => readSettings({ LATCH_TOKEN: "two words" })).toThrow(/^LATCH_TOKEN must be [^"]*no spaces$/);
  expect(() => readSettings({ LATCH_FUNCTION_URL: "http://me:secret@127.0.0.1" })).toThrow(
    /^LATCH_FUNCTION_URL must be a URL with no user or password$/,
  );
  expect(() => readSettings({ LATCH_EKS_CLUSTER: "arn:aws:eks:eu-west-1:1:cluster/a" })).toThrow("not its ARN");
});
