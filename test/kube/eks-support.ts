import http from "node:http";
import https from "node:https";
import aws4 from "aws4";
import { generate } from "selfsigned";
import { cluster } from "../support/cluster.ts";
import { base64, listen } from "./fixtures.ts";

/** The only query keys that EKS lets through. */
const ALLOWED = /^(Action|Version|X-Amz-(Algorithm|Credential|Date|Expires|Security-Token|Signature|SignedHeaders))$/;

export const urlOf = (token: string) => new URL(Buffer.from(token.replace("k8s-aws-v1.", ""), "base64url").toString());

/** The presigned URL that aws4, which shares no code with AWS's signer, makes of the same inputs. */
export function presignedByAws4(name, region, credentials, date, host = `sts.${region}.amazonaws.com`) {
  const path = `/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=60&X-Amz-Date=${date}`;
  const request = { service: "sts", region, host, path, signQuery: true, headers: { "x-k8s-aws-id": name } };
  return new URL(`https://${host}${aws4.sign(request, credentials).path}`);
}

/**
 * Stands in for EKS on loopback: DescribeCluster, and a TLS front to the shared API server that checks each token as
 * STS would and swaps in a real one. It lasts as long as the test.
 */
export async function startEks(
  name: string,
  region: string,
  credentials,
  { realToken = cluster.token, target = cluster.server } = {},
) {
  const eks = {
    credentials,
    /** Answers to give DescribeCluster before the true one, as `[status, body]`. */
    answers: [],
    described: 0,
    /** Every token that was offered, and whether it was accepted. */
    offers: [],
    endpoint: "",
  };

  function accepts(token) {
    if (!/^k8s-aws-v1\.[\w-]+$/.test(token)) return false;
    const { host, searchParams: query } = urlOf(token);
    const date = query.get("X-Amz-Date");
    const age = Date.now() - Date.parse(date.replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:"));
    const expected = presignedByAws4(name, region, eks.credentials, date);
    return (
      host === expected.host &&
      age < 900_000 &&
      [...query.keys()].every((key) => ALLOWED.test(key)) &&
      [...expected.searchParams].every(([key, value]) => query.get(key) === value)
    );
  }

  const extensions = [{ name: "subjectAltName", altNames: [{ type: 7, ip: "127.0.0.1" }] }];
  const pems = await generate([{ name: "commonName", value: name }], {
    keyType: "ec",
    algorithm: "sha256",
    extensions,
  });
  const front = https.createServer({ key: pems.private, cert: pems.cert }, (request, response) => {
    const token = request.headers.authorization?.replace("Bearer ", "") ?? "";
    const accepted = accepts(token);
    eks.offers.push({ token, accepted });
    if (!accepted) return response.writeHead(401).end("Unauthorized");
    const headers = { ...request.headers, authorization: `Bearer ${realToken}` };
    const client = target.startsWith("https:") ? https : http;
    const upstream = client.request(target + request.url, { method: request.method, headers, ca: cluster.ca });
    upstream.on("response", (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers)));
    upstream.on("error", () => response.destroy());
    request.pipe(upstream);
  });
  const endpoint = `https://${(await listen(front)).address}`;

  function describe({ url: path, headers: { host, authorization, "x-amz-date": date } }) {
    const signed = aws4.sign({ service: "eks", region, host, path, headers: { "X-Amz-Date": date } }, eks.credentials);
    if (authorization !== signed.headers.Authorization) {
      return [403, { message: `The signature does not match.\n\nExpected token: ${eks.credentials.sessionToken}` }];
    }
    if (path !== `/clusters/${name}`) return [404, { message: "No cluster found for that name." }];
    return [200, { cluster: { name, status: "ACTIVE", endpoint, certificateAuthority: { data: base64(pems.cert) } } }];
  }
  const service = http.createServer((request, response) => {
    eks.described++;
    const [status, body] = eks.answers.shift() ?? describe(request);
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  eks.endpoint = `http://${(await listen(service)).address}`;
  return eks;
}
