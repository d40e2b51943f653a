import http from "node:http";
import net from "node:net";
import { expect, test } from "vitest";
import { checkConnection, explainFailure } from "../../shared/kube/explain.ts";
import { cluster, createNamespace } from "../support/cluster.ts";
import { account, config, failure, listen, openWith, throughProxy } from "./fixtures.ts";

async function probe(text: string) {
  const error = await failure(checkConnection(await openWith(text)));
  expect(error.name).toBe("SetupError");
  return error.message;
}

test("an account with no rights passes the probe, and is then told what to grant", async () => {
  const { token, name } = await account(await createNamespace(), "nobody");
  const transport = await openWith(config({ token }));
  await checkConnection(transport);
  const error = await failure(transport.request({ method: "GET", path: "/api/v1/secrets" }));
  expect(explainFailure(error, transport.server)).toMatch(new RegExp(`${name}.*list.*secrets.*Role or ClusterRole`));
});

test.each([
  ["a wrong token", config({ token: "wrong" }), /401.*renew the token/],
  ["no credentials", config({}), /403.*a user with credentials/],
  ["an unknown authority", config({}, { "certificate-authority-data": null }), /TLS.*set certificate-authority/],
  ["a wrong name", config({}, { "tls-server-name": "other.invalid" }), /TLS.*tls-server-name/],
  ["http for https", config({}, { server: cluster.server.replace("https", "http") }), /with https:\/\//],
])("%s is explained with its fix", async (_name, text, message) => {
  expect(await probe(text)).toMatch(message);
});

test("a server that is down is named, without the password in its URL", async () => {
  const server = net.createServer();
  const { address } = await listen(server);
  server.close();
  const message = await probe(config({}, { server: `https://me:s3cr3t@${address}` }));
  expect(message).toMatch(`Cannot reach the API server at https://${address} (connect ECONNREFUSED`);
  expect(message).not.toContain("s3cr3t");
});

test("some other server is not taken for a cluster", async () => {
  const { address } = await listen(http.createServer((_request, response) => response.end("<html>")));
  expect(await probe(config({}, { server: `http://${address}` }))).toContain("not as a Kubernetes API server");
  expect(await probe(config({}, { server: `https://${address}` }))).toMatch(/TLS.*serve https/);
});

test("a server's words cannot drive the terminal", async () => {
  const { proxy, transport } = await throughProxy();
  proxy.use(() => ({ status: 400, body: "bad\n\u001b[2Jgateway" }));
  await expect(checkConnection(transport)).rejects.toThrow("400: bad\\n\\u001b[2Jgateway");
});
