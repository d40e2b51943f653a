// Runs `osls package` in the current folder, cut off from AWS. Arguments, such as --stage, are passed on.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { devNull } from "node:os";

if (!process.env.LATCH_EKS_CLUSTER?.trim()) {
  console.error("kubelatch: LATCH_EKS_CLUSTER is not set. Set it to the name of the EKS cluster to deploy for");
  process.exit(1);
}

let calls = 0;
const refusingEndpoint = createServer((_request, response) => {
  calls++;
  response.writeHead(403).end();
});
await once(refusingEndpoint.listen(0, "127.0.0.1"), "listening");

const REACHES_AWS = /^(AWS_(.*PROFILE|SESSION_TOKEN|ENDPOINT_URL.*|IGNORE_CONFIGURED_ENDPOINT_URLS)|(HTTPS?_)?PROXY)$/i;
const env = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !REACHES_AWS.test(name))),
  AWS_ACCESS_KEY_ID: "offline",
  AWS_SECRET_ACCESS_KEY: "offline",
  AWS_CONFIG_FILE: devNull,
  AWS_SHARED_CREDENTIALS_FILE: devNull,
  AWS_EC2_METADATA_DISABLED: "true",
  AWS_ENDPOINT_URL: `http://127.0.0.1:${refusingEndpoint.address().port}`,
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true",
  SLS_TELEMETRY_DISABLED: "1",
};
const osls = createRequire(import.meta.url).resolve("osls/bin/serverless.js");
const child = spawn(process.execPath, [osls, "package", ...process.argv.slice(2)], { env, stdio: "inherit" });
const [code] = await once(child, "exit");
if (calls > 0) console.error("kubelatch: serverless.yml needs a call to AWS. Package it with `npx osls package`");
process.exit(calls > 0 ? 1 : (code ?? 1));
