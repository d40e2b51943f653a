import { existsSync } from "node:fs";
import { delimiter, resolve } from "node:path";
import { parseAllDocuments, type YAMLError } from "yaml";
import * as z from "zod";
import { SetupError } from "../../util/setup-error.ts";
import { suggest } from "../../util/suggest.ts";
import { printable } from "../../util/text.ts";
import { readText } from "./credentials.ts";

const LONGEST_PATH_SHOWN = 255;

const text = z.string().nullish();
const texts = z.array(z.string());
const entries = z.array(z.looseObject({ name: z.coerce.string() })).nullish();

const File = z.object({
  "current-context": z.coerce.string().nullish(),
  clusters: entries,
  users: entries,
  contexts: entries,
});

const reference = z.coerce.string().nullish();
const Context = z.object({ cluster: reference, user: reference, namespace: reference });

const Cluster = z.object({
  server: z.string(),
  "certificate-authority": text,
  "certificate-authority-data": text,
  "insecure-skip-tls-verify": z.boolean().nullish(),
  "tls-server-name": text,
  "proxy-url": text,
  extensions: entries,
});

const Exec = z.object({
  apiVersion: z.string(),
  command: z.string().min(1),
  args: texts.nullish(),
  env: z.array(z.object({ name: z.string(), value: z.string() })).nullish(),
  installHint: text,
  interactiveMode: text,
  provideClusterInfo: z.boolean().nullish(),
});

const AuthProvider = z.object({ name: z.string(), config: z.record(z.string(), z.unknown()).nullish() });

const User = z.object({
  token: text,
  tokenFile: text,
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  username: text,
  password: text,
  as: text,
  "as-uid": text,
  "as-groups": texts.nullish(),
  "as-user-extra": z.record(z.string(), texts).nullish(),
  exec: Exec.nullish(),
  "auth-provider": AuthProvider.nullish(),
});

export type AuthProvider = z.infer<typeof AuthProvider>;
export type Cluster = z.infer<typeof Cluster>;
export type Exec = z.infer<typeof Exec>;
export type User = z.infer<typeof User>;

/** A cluster, user or context. Paths in it are relative to `file`, and `label` names it in messages. */
export interface Entry<T> {
  value: T;
  file: string;
  label: string;
}

type Section = "cluster" | "user" | "context";
type Loaded = z.infer<typeof File> & { file: string };

/**
 * The cluster and user of one context, from a KUBECONFIG-style list. As in kubectl, files that do not exist are
 * skipped, and the first file to set a name or the current context wins.
 */
export async function readContext(
  list: string,
  context?: string,
): Promise<{ name: string; namespace: string | undefined; cluster: Entry<Cluster>; user: Entry<User> | undefined }> {
  const paths = list.split(delimiter).filter(Boolean);
  const present = paths.map((path) => resolve(path)).filter(existsSync);
  if (present.length === 0) {
    // A pasted kubeconfig, or its base64, must not be echoed into a log.
    if (list.length > LONGEST_PATH_SHOWN || /\n|:\s|":/.test(list)) {
      throw new SetupError(
        "KUBECONFIG names no file. If it holds a kubeconfig's text, save that and give the file's path.",
      );
    }
    throw new SetupError(
      `The kubeconfig ${printable(list)} does not exist. Set KUBECONFIG to the path of a kubeconfig.`,
    );
  }
  const files = await Promise.all(present.map(load));
  const name = context || files.map((file) => file["current-context"]).find(Boolean);
  if (!name) {
    throw new SetupError(
      `The kubeconfig ${printable(list)} has no current context (${choices(files, "context")}). ` +
        "Choose one with `kubectl config use-context NAME`.",
    );
  }
  const choose = context ? "Give one of them as --context." : "Choose one with `kubectl config use-context NAME`.";
  const { value } = find(files, "context", name, Context, choose);
  const fix = `Correct the context ${quote(name)} with \`kubectl config set-context\`.`;
  return {
    name,
    namespace: value.namespace || undefined,
    cluster: find(files, "cluster", value.cluster ?? "", Cluster, fix),
    user: value.user ? find(files, "user", value.user, User, fix) : undefined,
  };
}

async function load(file: string): Promise<Loaded> {
  const source = await readText(file, "the kubeconfig", "Set KUBECONFIG to a file that this user can read.");
  let document: unknown;
  let others: unknown[];
  try {
    const documents = parseAllDocuments(source, { logLevel: "error", merge: true, uniqueKeys: false }).map((each) => {
      if (each.errors[0]) throw each.errors[0];
      return each.toJS() as unknown;
    });
    [document, ...others] = documents.filter((each) => each !== null);
  } catch (error) {
    // The parser's own message quotes the file, secrets included.
    const line = (error as YAMLError).linePos?.[0].line;
    throw new SetupError(
      `The kubeconfig ${file} is not valid YAML${line ? ` at line ${line}` : ""}. Correct it, and save it as UTF-8.`,
    );
  }
  if (others.length > 0) {
    throw new SetupError(
      `The kubeconfig ${file} holds several YAML documents. Save each to a file, and list those in KUBECONFIG.`,
    );
  }
  return { ...check(File, document ?? {}, `file ${file}`), file };
}

function find<T>(files: Loaded[], type: Section, name: string, schema: z.ZodType<T>, fix: string): Entry<T> {
  for (const { file, [`${type}s` as const]: list } of files) {
    const entry = list?.find((entry) => entry.name === name);
    const label = `${type} ${quote(name)} in ${file}`;
    if (entry) return { value: check(schema, entry[type] ?? {}, label), file, label };
  }
  const where = files.map(({ file }) => file).join(delimiter);
  const advice = suggest(name, namesIn(files, type)) || ` ${fix}`;
  throw new SetupError(`The kubeconfig ${where} has no ${type} ${quote(name)} (${choices(files, type)}).${advice}`);
}

function check<T>(schema: z.ZodType<T>, value: unknown, label: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const faults = result.error.issues.map(({ path, message }) => `${path.join(".") || "top level"}: ${message}`);
  throw new SetupError(
    `The ${label} is not valid for a kubeconfig (${printable(faults.join("; "))}). Correct it, and save it as UTF-8.`,
  );
}

function namesIn(files: Loaded[], type: Section): string[] {
  return [...new Set(files.flatMap((file) => file[`${type}s`] ?? []).map(({ name }) => name))];
}

function choices(files: Loaded[], type: Section): string {
  const names = namesIn(files, type).map(quote);
  return names.length > 0 ? `it has ${names.join(", ")}` : "it has none at all";
}

function quote(name: string): string {
  return `"${printable(name)}"`;
}
