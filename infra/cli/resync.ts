import { readSettings } from "../../shared/hosts/settings.ts";
import { describeAnswer, post } from "../../shared/http/post.ts";
import type { ResyncRequest } from "../../shared/sources/resync-request.ts";
import { isObject, jsonOf } from "../../shared/util/json.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { messageOf } from "../../shared/util/text.ts";

export interface ResyncFlags extends ResyncRequest {
  url?: string | undefined;
  /** The AWS region to sign for. */
  sign?: string | undefined;
  output?: string | undefined;
}

/** As long as a Lambda function can run. */
const TIMEOUT = 900_000;

/** The region of a Lambda function URL, or `undefined` for any other. */
export function lambdaRegion({ hostname }: URL): string | undefined {
  return /^[a-z0-9]+\.lambda-url\.([a-z0-9-]+)\.on\.aws$/.exec(hostname)?.[1];
}

/** `kubelatch resync`: the client of `POST /resync`. */
export async function resync({
  url: base = process.env.LATCH_URL,
  sign,
  output,
  ...request
}: ResyncFlags): Promise<void> {
  const url = endpointOf(base);
  const region = sign ?? lambdaRegion(url);
  const body = JSON.stringify(request);
  const headers = region ? await signedHeaders(url, body, region) : { authorization: `Bearer ${token()}` };
  const reply = await post(url, { "content-type": "application/json", ...headers }, body, AbortSignal.timeout(TIMEOUT));
  if (reply.status === undefined) {
    const advice = reply.connected ? "It is safe to ask again" : "Check the URL, and that the host is running";
    throw new SetupError(`no answer from ${url.origin}: ${reply.error}. ${advice}`);
  }
  const answer = jsonOf(reply.body);
  if (reply.status !== 202 || !isObject(answer) || typeof answer.queued !== "number") {
    // The credential is passed so that it is masked if the answer quotes it.
    const credential = headers["x-amz-security-token"] ?? headers.authorization?.split(" ").at(-1);
    const said = describeAnswer(reply, credential);
    throw new SetupError(`${url.origin} answered ${said}${adviceFor(reply.status)}`);
  }
  const { queued } = answer;
  if (output) console.log(JSON.stringify({ queued }));
  else if (queued === 0) console.log("queued 0 wake-ups: no object matches");
  else console.log(`queued ${queued} wake-up${queued > 1 ? "s" : ""}`);
}

function endpointOf(base: string | undefined): URL {
  if (!base) throw new SetupError("there is no URL. Give --url or set LATCH_URL, such as http://127.0.0.1:8080");
  const url = URL.canParse(base) ? new URL(base) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search) {
    throw new SetupError("the URL must start with http:// or https://, and have no user, password or query");
  }
  url.pathname = url.pathname.replace(/(\/resync)?\/*$/, "/resync");
  return url;
}

function token(): string {
  const { LATCH_TOKEN } = readSettings({ LATCH_TOKEN: process.env.LATCH_TOKEN });
  if (!LATCH_TOKEN) throw new SetupError("LATCH_TOKEN is not set. Set it to the host's LATCH_TOKEN");
  return LATCH_TOKEN;
}

async function signedHeaders(url: URL, body: string, region: string): Promise<Record<string, string>> {
  if (!/^[a-z0-9-]+$/.test(region)) throw new SetupError("--sign takes an AWS region, such as eu-west-1");
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  const [{ defaultProvider }, { SignatureV4 }, { Hash }] = await Promise.all([
    import("@aws-sdk/credential-provider-node"),
    import("@smithy/signature-v4"),
    import("@smithy/core/serde"),
  ]);
  const credentials = await defaultProvider()().catch((error: unknown) => {
    throw new SetupError(`cannot sign the request: ${messageOf(error)}. Set AWS_PROFILE, or log in to AWS`);
  });
  const signer = new SignatureV4({ service: "lambda", region, credentials, sha256: Hash.bind(null, "sha256") });
  const { protocol, hostname, host, pathname: path } = url;
  return (await signer.sign({ method: "POST", protocol, hostname, path, headers: { host }, body })).headers;
}

function adviceFor(status: number): string {
  if (status === 400 || status === 401 || status === 413) return "";
  if (status === 403) return ". A Lambda URL needs both lambda:InvokeFunctionUrl and lambda:InvokeFunction";
  if (status >= 500) return ". It is safe to ask again";
  if (status >= 300 && status < 400) return ". Redirects are not followed: give the final URL";
  return ". The URL must be that of kubelatch run, watch or work, or the app's Lambda URL";
}
