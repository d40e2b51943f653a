import { retry } from "../../util/retry.ts";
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

interface Description {
  status?: string;
  endpoint?: string;
  certificateAuthority?: { data?: string };
}

/** An error of DescribeCluster. It has no `status` if no answer came. */
type Failure = Error & { status?: number };

const ATTEMPTS = 3;
const ATTEMPT_TIMEOUT = 5000;

const FIXES: Partial<Record<number, string>> = {
  0: "Check that the EKS API can be reached from here. A function in a VPC needs NAT or an endpoint for it.",
  403: "Check the AWS credentials, and allow them eks:DescribeCluster on it.",
  404: "Correct LATCH_EKS_CLUSTER or AWS_REGION.",
};

/** Asks EKS where a cluster's API server is, and for its certificate authority. */
export async function describeCluster(query: ClusterQuery): Promise<{ server: string; ca: string }> {
  const notFound = (why: string, fix: string): SetupError =>
    new SetupError(
      `Cannot find the EKS cluster ${query.name} in ${query.region} (${printable(truncate(why, 500))}). ${fix}`,
    );
  const cluster = await retry(() => requestDescription(query), { shouldRetry }).catch((error: Failure) => {
    throw notFound(messageOf(error), FIXES[error.status ?? 0] ?? "Try again.");
  });
  const ca = cluster.certificateAuthority?.data;
  if (!cluster.endpoint || !ca) throw notFound(`it is ${cluster.status}`, "Wait until it is ACTIVE.");
  return { server: cluster.endpoint, ca: Buffer.from(ca, "base64").toString() };
}

function shouldRetry(error: unknown, failures: number): boolean {
  const { status = 500 } = error as Failure;
  return failures < ATTEMPTS && (status === 429 || status >= 500);
}

async function requestDescription({ name, region, credentials, endpoint }: ClusterQuery): Promise<Description> {
  const { host, signer } = awsService("eks", region, credentials);
  const base = endpoint?.replace(/\/$/, "") ?? `https://${host}`;
  const url = new URL(`${base}/clusters/${name}`);
  const { protocol, hostname, pathname: path } = url;
  const { headers } = await signer.sign({ method: "GET", protocol, hostname, path, headers: { host: url.host } });
  const response = await fetch(url, { headers, redirect: "error", signal: AbortSignal.timeout(ATTEMPT_TIMEOUT) });
  const body = await response.json().catch((error: unknown) => (response.ok ? Promise.reject(error) : {}));
  const { cluster, message } = (body ?? {}) as { cluster?: Description; message?: string };
  if (cluster) return cluster;
  // A refused signature is answered with the request that was expected, and that holds the session token.
  const firstLine = message?.split("\n")[0] ?? `EKS answered ${response.status}`;
  throw Object.assign(new Error(firstLine), { status: response.status });
}
