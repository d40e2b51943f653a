import { spawn } from "node:child_process";
import { basename, dirname, resolve } from "node:path";
import * as z from "zod";
import { formatDuration } from "../../util/duration.ts";
import { jsonOf } from "../../util/json.ts";
import { SetupError } from "../../util/setup-error.ts";
import { printable } from "../../util/text.ts";
import { bearer, checkKeyPair, type Identity } from "./credentials.ts";
import type { Cluster, Entry, Exec } from "./kubeconfig-files.ts";

const TIME_LIMIT = 60_000;
const OUTPUT_LIMIT = 1 << 20;
const BY_HAND = "Run it by hand to see why: you may need to log in again.";

const ExecCredential = z.object({
  status: z.object({
    token: z.string().nullish(),
    clientCertificateData: z.string().nullish(),
    clientKeyData: z.string().nullish(),
    expirationTimestamp: z.iso.datetime({ offset: true }).nullish(),
  }),
});

interface PluginInput {
  cluster: Cluster;
  ca: string | undefined;
  env: NodeJS.ProcessEnv;
  signal: AbortSignal;
}

/**
 * Runs a program that speaks client.authentication.k8s.io, with no terminal to ask questions on. The runner in
 * @kubernetes/client-node has no time limit, sets no KUBERNETES_EXEC_INFO, and puts the program's stderr in its errors.
 */
export async function runPlugin({ file, label }: Entry<unknown>, exec: Exec, input: PluginInput): Promise<Identity> {
  const name = `The credential plugin "${printable(exec.command)}" of ${label}`;
  if (exec.interactiveMode === "Always") {
    throw new SetupError(`${name} needs a terminal. Set its interactiveMode to IfAvailable or Never, or use a token.`);
  }
  const isOnPath = basename(exec.command) === exec.command;
  const command = isOnPath ? exec.command : resolve(dirname(file), exec.command);
  const spec = { interactive: false, cluster: exec.provideClusterInfo ? clusterInfo(input) : undefined };
  const env = { ...input.env };
  for (const variable of exec.env ?? []) env[variable.name] = variable.value;
  env.KUBERNETES_EXEC_INFO = JSON.stringify({ apiVersion: exec.apiVersion, kind: "ExecCredential", spec });
  return identityIn(await run({ ...exec, command }, env, name, input.signal), name);
}

function clusterInfo({ cluster, ca }: PluginInput): object {
  const { extensions, "certificate-authority": _path, ...fields } = cluster;
  return {
    ...fields,
    "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
    config: extensions?.find(({ name }) => name === "client.authentication.k8s.io/exec")?.extension,
  };
}

/** What the plugin prints. Its stderr goes to ours, never into an error, which could end up in an object's status. */
function run(exec: Exec, env: NodeJS.ProcessEnv, name: string, signal: AbortSignal): Promise<string> {
  return new Promise((resolve, reject) => {
    const child = spawn(exec.command, exec.args ?? [], { env, signal, stdio: ["ignore", "pipe", "inherit"] });
    let output = "";
    const fail = (why: string): void => {
      clearTimeout(timer);
      child.kill("SIGKILL");
      child.stdout?.destroy();
      reject(new SetupError(`${name} ${why}`));
    };
    const timer = setTimeout(fail, TIME_LIMIT, `gave no answer in ${formatDuration(TIME_LIMIT)}. ${BY_HAND}`);
    child.on("error", ({ code }: NodeJS.ErrnoException) => {
      const hint = printable(exec.installHint?.trim().replace(/\s+/g, " ") || "Install it, or correct its command.");
      fail(`cannot be run (${code}). ${hint}`);
    });
    child.on("close", (code, killedBy) => {
      if (code !== 0) return fail(`failed (${killedBy ?? `exit code ${code}`}). ${BY_HAND}`);
      clearTimeout(timer);
      resolve(output);
    });
    child.stdout?.setEncoding("utf8").on("data", (chunk: string) => {
      output += chunk;
      if (output.length > OUTPUT_LIMIT) fail(`printed far more than a credential. ${BY_HAND}`);
    });
  });
}

function identityIn(output: string, name: string): Identity {
  const status = ExecCredential.safeParse(jsonOf(output.trim())).data?.status;
  if (!status) throw new SetupError(`${name} did not print an ExecCredential in JSON. ${BY_HAND}`);
  const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = status;
  const authorization = token ? bearer(token, `${name} printed a token that`) : undefined;
  const expiresAt = expirationTimestamp ? Date.parse(expirationTimestamp) : Number.POSITIVE_INFINITY;
  if (cert && key) {
    checkKeyPair(cert, key, `${name} printed a certificate and key that`);
    return { authorization, cert, key, expiresAt };
  }
  if (token) return { authorization, expiresAt };
  throw new SetupError(`${name} printed neither a token nor a certificate with its key. ${BY_HAND}`);
}
