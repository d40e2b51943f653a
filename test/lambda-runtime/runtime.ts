import { randomUUID } from "node:crypto";
import http from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { listen } from "../kube/fixtures.ts";
import { startProcess } from "../support/process.ts";
import { gate } from "../support/rig.ts";

export interface FunctionOptions {
  /** What install.sh printed. */
  home: string;
  /** The unpacked zip. */
  taskRoot: string;
  /** The function's properties in the CloudFormation template. */
  properties: { FunctionName: string; Handler: string; Timeout: number; MemorySize: number };
  env: Record<string, string>;
}

/** One execution environment: AWS's runtime client, and the loopback Runtime API that it polls. */
async function startInstance({ home, taskRoot, properties, env }: FunctionOptions) {
  let [asked, answered] = [gate(), gate()];
  const api = http.createServer(async (request, response) => {
    if (request.url.endsWith("/invocation/next")) return asked.open(response);
    answered.open({ ok: request.url.endsWith("/response"), body: await json(request) });
    response.writeHead(202).end();
  });
  const client = join(home, "node_modules/aws-lambda-ric/index.mjs");
  // Lambda turns these two off.
  const flags = ["--no-experimental-require-module", "--no-experimental-detect-module"];
  const child = startProcess(join(home, "node/bin/node"), [...flags, client], {
    cwd: taskRoot,
    env: {
      KUBECONFIG: undefined,
      _HANDLER: properties.Handler,
      LAMBDA_TASK_ROOT: taskRoot,
      AWS_LAMBDA_RUNTIME_API: (await listen(api)).address,
      AWS_EXECUTION_ENV: "AWS_Lambda_nodejs24.x",
      AWS_LAMBDA_FUNCTION_NAME: properties.FunctionName,
      AWS_LAMBDA_FUNCTION_VERSION: "$LATEST",
      AWS_LAMBDA_FUNCTION_MEMORY_SIZE: `${properties.MemorySize}`,
      AWS_LAMBDA_LOG_GROUP_NAME: `/aws/lambda/${properties.FunctionName}`,
      AWS_LAMBDA_LOG_STREAM_NAME: randomUUID(),
      ...env,
    },
  });
  const died = child.exited.then((how) => {
    throw new Error(`the runtime exited (${how}):\n${child.stdout()}${child.stderr()}`);
  });
  died.catch(() => {});

  async function invoke(event) {
    const next = await Promise.race([asked.opened, died]);
    [asked, answered] = [gate(), gate()];
    const timeout = properties.Timeout * 1000;
    next.writeHead(200, {
      "content-type": "application/json",
      "lambda-runtime-aws-request-id": randomUUID(),
      "lambda-runtime-deadline-ms": Date.now() + timeout,
      "lambda-runtime-invoked-function-arn": `arn:aws:lambda:us-east-1:000000000000:function:${properties.FunctionName}`,
    });
    next.end(JSON.stringify(event));
    const timer = setTimeout(() => child.kill("SIGKILL"), timeout);
    const { ok, body } = await Promise.race([answered.opened, died]).finally(() => clearTimeout(timer));
    if (!ok) throw new Error(`the function failed: ${JSON.stringify(body)}`);
    return body;
  }
  return { child, invoke };
}

/** A function whose instances start on demand, take one invocation at a time, and are frozen in between. */
export function deployFunction(options: FunctionOptions) {
  const instances = [];
  const idle = [];
  return {
    instances,
    logs: () => instances.flatMap(({ child }) => child.logs()),
    async invoke(event) {
      const instance = idle.pop() ?? (await startInstance(options));
      if (!instances.includes(instance)) instances.push(instance);
      instance.child.kill("SIGCONT");
      const response = await instance.invoke(event);
      instance.child.kill("SIGSTOP");
      idle.push(instance);
      return response;
    },
  };
}
