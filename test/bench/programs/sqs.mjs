// The SQS emulator, away from the observer's event loop. It makes queues and counts requests when its parent asks.
import { subscribe } from "node:diagnostics_channel";
import { startLocalSqs } from "../../../dist/infra/local/sqs.js";

const started = startLocalSqs();
let requests = {};
let serial = 0;

subscribe("http.server.request.start", ({ request }) => {
  const action = String(request.headers["x-amz-target"]).split(".").at(-1);
  requests[action] = (requests[action] ?? 0) + 1;
});

process.on("disconnect", () => process.exit());
process.on("message", async (question) => {
  if (question === "requests") return process.send(requests);
  const env = await (await started).createQueues(`bench-${++serial}`);
  requests = {};
  process.send(env);
});
