import { isObjectName } from "../../shared/kube/names.ts";
import { type Kind, type KubeObject, resourceName } from "../../shared/kube/types.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { suggest } from "../../shared/util/suggest.ts";
import { printable } from "../../shared/util/text.ts";
import type { Cluster } from "./cluster.ts";
import { type Discovery, discover, preferred, type ServedKind } from "./discovery.ts";
import { fieldIs, type Query, readPage } from "./listing.ts";

export interface Located {
  kind: Kind;
  object: KubeObject;
}

type Read = (kind: Kind, address: { namespace: string; name: string }) => Promise<KubeObject | undefined>;

const quote = (text: string): string => `"${printable(text)}"`;

/**
 * The object that `KIND/NAME` or `KIND NAME` means. Where several groups have such a kind, they are tried in kubectl's
 * order. Throws a `SetupError` that says what may have been meant.
 */
export async function locate(
  cluster: Cluster,
  words: string[],
  read: Read = (kind, address) => cluster.api.get(kind, address),
): Promise<Located> {
  const [word, name] = split(words);
  const kinds = kindsNamed(word, await discover(cluster.api));
  for (const kind of kinds) {
    const object = await read(kind, { namespace: cluster.namespace, name });
    if (object) return { kind, object };
  }
  const hints = await Promise.all(kinds.map((kind) => hintFor(cluster, kind, name)));
  const what = kinds.length === 1 ? kinds[0]?.kind : kinds.map(resourceName).join(" or ");
  const namespace = kinds.some(({ scope }) => scope === "Namespaced") ? `namespace ${cluster.namespace} of ` : "";
  const where = `${namespace}context ${quote(cluster.context)}`;
  throw new SetupError(`There is no ${what} ${quote(name)} in ${where}.${hints.find(Boolean) ?? ""}`);
}

function split(words: string[]): [kind: string, name: string] {
  const [kind, name, ...more] = words.length === 1 ? (words[0] ?? "").split("/") : words;
  if (!kind || kind.includes("/") || !name || more.length > 0) {
    throw new SetupError(
      `Give one object as KIND/NAME or KIND NAME, such as deploy/web, not ${quote(words.join(" "))}.`,
    );
  }
  if (!isObjectName(name)) throw new SetupError(`${quote(name)} is not a legal name for an object.`);
  return [kind, name];
}

function kindsNamed(word: string, { served, broken }: Discovery): Kind[] {
  const [name = "", ...rest] = word.toLowerCase().split(".");
  const suffix = rest.join(".");
  const readable = served.filter(({ verbs }) => verbs.includes("get"));
  const byName = readable.filter(({ names }) => names.includes(name));
  const matching = [...byName, ...readable.filter(({ shortNames }) => shortNames.includes(name))];
  const exact = matching.filter(
    ({ kind }) => !suffix || [kind.group, `${kind.version}.${kind.group}`].includes(suffix),
  );
  // kubectl accepts a prefix of a group's name.
  const found = exact.length > 0 ? exact : matching.filter(({ kind }) => kind.group.startsWith(suffix));
  if (found.length > 0) return preferred(found).map(({ kind }) => kind);

  const spellings = ({ names, shortNames, kind }: ServedKind): string[] =>
    [...names, ...shortNames].map((each) => (suffix && kind.group ? `${each}.${kind.group}` : each));
  const known = preferred(matching).map(({ kind }) => quote(resourceName(kind)));
  let advice = " Is its CRD installed? `kubectl api-resources` lists the kinds.";
  if (known.length > 0) advice = ` Did you mean ${known.join(" or ")}?`;
  else advice = suggest(word, readable.flatMap(spellings)) || advice;
  const down = broken.length > 0 ? ` These APIs did not answer: ${broken.join(", ")}.` : "";
  throw new SetupError(`The cluster has no kind ${quote(word)}.${advice}${down}`);
}

/** Where else the object is, or a name close to it. Lists that are refused give no hint. */
async function hintFor({ api, namespace }: Cluster, kind: Kind, name: string): Promise<string> {
  const list = (query: Query): Promise<KubeObject["metadata"][]> =>
    readPage(api, kind, { ...query, metadataOnly: true }).then(
      ({ items }) => items.map(({ metadata }) => metadata),
      () => [],
    );
  const [sameName, sameNamespace] = await Promise.all([
    list({ fields: fieldIs("metadata.name", name) }),
    list({ namespace }),
  ]);
  const namespaces = sameName.flatMap((meta) => meta.namespace ?? []).slice(0, 5);
  if (namespaces.length > 0) return ` There is one in ${namespaces.join(", ")}: add -n ${namespaces[0]}.`;
  const names = sameNamespace.map((meta) => meta.name);
  return suggest(name, names);
}
