import { afterEach, expect, test, vi } from "vitest";
import { eksToken } from "../../shared/kube/credentials/eks-token.ts";
import { cluster, createNamespace } from "../support/cluster.ts";
import { presignedByAws4, startEks, urlOf } from "./eks-support.ts";
import { account, failure, open, whoAmI } from "./fixtures.ts";

const KEYS = { accessKeyId: "AKIDEXAMPLE", secretAccessKey: "not/a+real=secret" };
const SESSION = { ...KEYS, sessionToken: "session/token+with=signs==" };

function signAs({ accessKeyId, secretAccessKey, sessionToken }) {
  vi.stubEnv("AWS_PROFILE", undefined);
  vi.stubEnv("AWS_ACCESS_KEY_ID", accessKeyId);
  vi.stubEnv("AWS_SECRET_ACCESS_KEY", secretAccessKey);
  vi.stubEnv("AWS_SESSION_TOKEN", sessionToken);
}

async function setUp(realToken?) {
  signAs(SESSION);
  const eks = await startEks("prod", "eu-west-1", SESSION, { realToken });
  return { eks, env: { LATCH_EKS_CLUSTER: "prod", AWS_REGION: "eu-west-1", AWS_ENDPOINT_URL_EKS: eks.endpoint } };
}

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

test.for([
  ["prod", "us-east-1", KEYS, "sts.us-east-1.amazonaws.com"],
  ["My_cluster-2", "us-gov-west-1", SESSION, "sts.us-gov-west-1.amazonaws.com"],
  ["prod", "cn-north-1", SESSION, "sts.cn-north-1.amazonaws.com.cn"],
])("the token for %s in %s matches an independent signer's", async ([name, region, credentials, host]) => {
  const token = await eksToken(name, region, credentials, new Date("2026-03-04T05:06:07Z"));
  expect(token).toMatch(/^k8s-aws-v1\.[\w-]+$/);
  const [ours, theirs] = [urlOf(token), presignedByAws4(name, region, credentials, "20260304T050607Z", host)];
  expect(ours.searchParams.get("X-Amz-SignedHeaders")).toBe("host;x-k8s-aws-id");
  // The order of the query is the one thing that signers are free to choose.
  for (const url of [ours, theirs]) url.searchParams.sort();
  expect(ours.href).toBe(theirs.href);
});

test("a cluster's name is enough to reach its API server, and one token serves many requests", async () => {
  const user = await account(await createNamespace(), "function");
  const { eks, env } = await setUp(user.token);
  const transport = await open({ env });
  expect([await whoAmI(transport), await whoAmI(transport)]).toEqual([user.name, user.name]);
  expect(eks.described).toBe(1);
  expect(eks.offers).toEqual([{ token: eks.offers[0].token, accepted: true }, eks.offers[0]]);
});

test("a token is renewed by the wall clock, so a thawed process never offers a dead one", async () => {
  const { eks, env } = await setUp();
  const transport = await open({ env });
  await whoAmI(transport);
  vi.setSystemTime(Date.now() + 900_000);
  await whoAmI(transport);
  expect(eks.offers.map(({ accepted }) => accepted)).toEqual([true, true]);
});

test("a token does not outlive the credentials that signed it", async () => {
  const { eks, env } = await setUp();
  vi.stubEnv("AWS_CREDENTIAL_EXPIRATION", new Date(Date.now() + 400_000).toISOString());
  const transport = await open({ env });
  eks.credentials = { ...SESSION, sessionToken: "next" };
  signAs(eks.credentials);
  vi.setSystemTime(Date.now() + 401_000);
  await whoAmI(transport);
  expect(eks.offers.map(({ accepted }) => accepted)).toEqual([true]);
});

test("a refused token is minted again from fresh credentials, and a second refusal is final", async () => {
  const { eks, env } = await setUp();
  const transport = await open({ env });
  eks.credentials = { ...SESSION, secretAccessKey: "rotated" };
  signAs(eks.credentials);
  await whoAmI(transport);
  expect(eks.offers.map(({ accepted }) => accepted)).toEqual([false, true]);
  eks.credentials = KEYS;
  expect(await failure(whoAmI(transport))).toMatchObject({ code: 401 });
});

test("a throttled look-up is tried again, at the SDK's general endpoint too", async () => {
  const { eks, env } = await setUp();
  eks.answers.push([429, {}], [503, {}]);
  await open({ env: { ...env, AWS_ENDPOINT_URL_EKS: "", AWS_ENDPOINT_URL: `${eks.endpoint}/` } });
  expect(eks.described).toBe(3);
});

test("a kubeconfig wins, so that a local run is never turned onto EKS", async () => {
  const { eks, env } = await setUp();
  expect((await open({ env: { ...env, KUBECONFIG: cluster.kubeconfig } })).server).toBe(cluster.server);
  expect(eks.described).toBe(0);
});

test("a cluster that cannot be used is refused with the cause and the fix, and no credential", async () => {
  const { eks, env } = await setUp();
  const refusal = async (changes = {}) => {
    const error = await failure(open({ env: { ...env, ...changes } }));
    expect(error.name).toBe("SetupError");
    expect(error.message).not.toContain(SESSION.sessionToken);
    return error.message;
  };
  expect(await refusal({ LATCH_EKS_CLUSTER: "arn:aws:eks:eu-west-1:0:cluster/prod" })).toMatch(/name, not its ARN/);
  expect(await refusal({ AWS_REGION: "" })).toMatch(/AWS_REGION is "". Set it/);
  expect(eks.described).toBe(0);
  expect(await refusal({ LATCH_EKS_CLUSTER: "other" })).toMatch(/other in eu-west-1 \(No cluster found.*Correct LATCH/);
  eks.answers.push([200, { cluster: { status: "CREATING" } }]);
  expect(await refusal()).toMatch(/it is CREATING\)\. Wait until it is ACTIVE/);
  signAs({ ...SESSION, secretAccessKey: "wrong" });
  expect(await refusal()).toMatch(/signature does not match.*eks:DescribeCluster/);
});
