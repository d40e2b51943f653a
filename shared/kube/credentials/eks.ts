import { defaultProvider } from "@aws-sdk/credential-provider-node";
import { SetupError } from "../../util/setup-error.ts";
import { messageOf, printable } from "../../util/text.ts";
import { type Credentials, cachedIdentity } from "./credentials.ts";
import { describeCluster } from "./eks-cluster.ts";
import { type AwsCredentials, eksToken } from "./eks-token.ts";

/** A token is used for 10 of its 15 minutes, which allows for a clock that is behind. */
const TOKEN_LIFE = 600_000;
/** How long before its credentials expire a token is replaced. */
const MARGIN = 60_000;

/** An EKS cluster, reached as whoever the AWS SDK's default credentials are. */
export async function eksCredentials(name: string, env: NodeJS.ProcessEnv): Promise<Credentials> {
  const region = env.AWS_REGION || env.AWS_DEFAULT_REGION || "";
  const endpoint = env.AWS_ENDPOINT_URL_EKS || env.AWS_ENDPOINT_URL || undefined;
  if (!/^[0-9A-Za-z][\w-]{0,99}$/.test(name)) {
    throw new SetupError(
      `LATCH_EKS_CLUSTER is "${printable(name)}", but must be a cluster's name, not its ARN or URL.`,
    );
  }
  if (!/^[a-z]+(-[a-z]+)+-\d+$/.test(region)) {
    throw new SetupError(
      `AWS_REGION is "${printable(region)}". Set it to the EKS cluster's region, such as us-east-1.`,
    );
  }
  if (endpoint && !(/^https?:\/\//.test(endpoint) && URL.canParse(endpoint))) {
    throw new SetupError("AWS_ENDPOINT_URL_EKS or AWS_ENDPOINT_URL is not an http or https URL. Correct or unset it.");
  }

  const provider = defaultProvider();
  const resolve = (forceRefresh: boolean): Promise<AwsCredentials & { expiration?: Date }> =>
    provider({ forceRefresh }).catch((error: unknown) => {
      const why = printable(messageOf(error));
      throw new SetupError(`There are no AWS credentials to sign in to EKS with (${why}). Give this process a role.`);
    });
  const { server, ca } = await describeCluster({ name, region, endpoint, credentials: await resolve(false) });

  const identities = cachedIdentity(async (wasRefused) => {
    const credentials = await resolve(wasRefused);
    const now = new Date();
    const lastUse = (credentials.expiration?.getTime() ?? Number.POSITIVE_INFINITY) - MARGIN;
    return {
      ca,
      authorization: `Bearer ${await eksToken(name, region, credentials, now)}`,
      expiresAt: Math.min(now.getTime() + TOKEN_LIFE, lastUse),
    };
  });
  return { server, ...identities };
}
