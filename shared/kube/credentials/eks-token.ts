import { Sha256 } from "@smithy/core/checksum";
import { SignatureV4 } from "@smithy/signature-v4";

export interface AwsCredentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

/** A signer for one of AWS's services, and that service's host in the region. */
export function awsService(
  service: string,
  region: string,
  credentials: AwsCredentials,
): { host: string; signer: SignatureV4 } {
  return {
    host: `${service}.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`,
    signer: new SignatureV4({ service, region, credentials, sha256: Sha256, applyChecksum: false }),
  };
}

/**
 * A bearer token for an EKS cluster, good for 15 minutes from `at`. It is a presigned request to STS, which the
 * cluster sends to learn who signed it, so minting one makes no request.
 */
export async function eksToken(
  cluster: string,
  region: string,
  credentials: AwsCredentials,
  at: Date,
): Promise<string> {
  const { host, signer } = awsService("sts", region, credentials);
  const request = {
    method: "GET",
    protocol: "https:",
    hostname: host,
    path: "/",
    query: { Action: "GetCallerIdentity", Version: "2011-06-15" },
    headers: { host, "x-k8s-aws-id": cluster },
  };
  // EKS requires an expiry and then ignores it. 60 is what AWS's own clients send.
  const { query } = await signer.presign(request, { signingDate: at, expiresIn: 60 });
  const url = `https://${host}/?${new URLSearchParams(query as Record<string, string>)}`;
  return `k8s-aws-v1.${Buffer.from(url).toString("base64url")}`;
}
