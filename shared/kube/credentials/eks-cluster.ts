import { pause } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { SetupError } from "../../util/setup-error.ts";
import { messageOf, printable, truncate } from "../../util/text.ts";
import { type AwsCredentials, awsService } from "./eks-token.ts";

export interface ClusterQuery {
  name: string;
  region: string;
  credentials: AwsCredentials;
  /** The region's own unless given. */
  endpoint?: string | undefined;
}

interface Reply {
  /** 0 if no answer came. */
  status: number;
  body: {
    message?: string;
    cluster?: { status?: string; endpoint?: string; certificateAuthority?: { data?: string } };
  };
}

const ATTEMPTS = 3;
const ATTEMPT_TIMEOUT = 5000;

const FIXES: Partial<Record<number, string>> = {
  0: "Check that the EKS API can be reached from here. A function in a VPC needs NAT or an endpoint for it.",
  403: "Check the AWS credentials, and allow them eks:DescribeCluster on it.",
  404: "Correct LATCH_EKS_CLUSTER or AWS_REGION.",
};

/** Asks EKS where a cluster's API server is, and which certificate authorities vouch for it. */
export async function describeCluster(query: ClusterQuery): Promise<{ server: string; ca: string }> {
  let reply = await ask(query);
  for (let failures = 1; failures < ATTEMPTS && mayClear(reply); failures++) {
    await pause(retryDelay(failures));
    reply = await ask(query);
  }
  const { status, body } = reply;
  const ca = body.cluster?.certificateAuthority?.data;
  if (body.cluster?.endpoint && ca) return { server: body.cluster.endpoint, ca: Buffer.from(ca, "base64").toString() };

  const why = body.cluster ? `it is ${body.cluster.status}` : (body.message ?? `EKS answered ${status}`);
  const fix = body.cluster ? "Wait until it is ACTIVE." : (FIXES[status] ?? "Try again.");
  const what = `the EKS cluster ${query.name} in ${query.region}`;
  throw new SetupError(`Cannot find ${what} (${printable(truncate(why, 500))}). ${fix}`);
}

const mayClear = ({ status }: Reply): boolean => status === 0 || status === 429 || status >= 500;

async function ask({ name, region, credentials, endpoint }: ClusterQuery): Promise<Reply> {
  const { host, signer } = awsService("eks", region, credentials);
  const url = new URL(`${(endpoint ?? `https://${host}`).replace(/\/$/, "")}/clusters/${name}`);
  const { protocol, hostname, pathname: path } = url;
  const { headers } = await signer.sign({ method: "GET", protocol, hostname, path, headers: { host: url.host } });
  try {
    const response = await fetch(url, { headers, redirect: "error", signal: AbortSignal.timeout(ATTEMPT_TIMEOUT) });
    const body = await response.json().catch((error: unknown) => (response.ok ? Promise.reject(error) : {}));
    // A refused signature is answered with the request that was expected, and that holds the session token.
    const { message, cluster } = (body ?? {}) as Reply["body"];
    return { status: response.status, body: { message: message?.split("\n")[0], cluster } };
  } catch (error) {
    return { status: 0, body: { message: messageOf(error) } };
  }
}
