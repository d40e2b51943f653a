import { expect, test } from "vitest";
import { kinds } from "../../shared/define/kinds.ts";
import { Api } from "../../shared/kube/api.ts";
import { api, createNamespace, unique } from "../support/cluster.ts";
import { failure, throughProxy } from "./fixtures.ts";

const { ConfigMap } = kinds;

test("a refusal carries its code, reason and causes", async () => {
  const namespace = await createNamespace();
  const create = (name: string) => api.create(ConfigMap, namespace, { metadata: { name } });
  await create("a");
  expect(await failure(create("a"))).toMatchObject({ name: "ApiError", code: 409, reason: "AlreadyExists" });
  expect(await failure(create("A_"))).toMatchObject({ code: 422, reason: "Invalid", causes: ["FieldValueInvalid"] });
});

test("a missing object is absent, but a kind that is not served is an error", async () => {
  const address = { namespace: await createNamespace(), name: "a" };
  expect(await api.get(ConfigMap, address)).toBeUndefined();
  const unserved = { ...ConfigMap, group: `${unique("none")}.example.com` };
  await expect(api.get(unserved, address)).rejects.toMatchObject({ code: 404 });
});

test("a delete's preconditions reach the server", async () => {
  const address = { namespace: await createNamespace(), name: "a" };
  const { uid } = (await api.create(ConfigMap, address.namespace, { metadata: { name: "a" } })).metadata;
  await expect(api.delete(ConfigMap, address, { preconditions: { uid: "é" } })).rejects.toMatchObject({ code: 409 });
  await api.delete(ConfigMap, address, { preconditions: { uid } });
  expect(await api.get(ConfigMap, address)).toBeUndefined();
});

test("pages make one snapshot, whatever changes between them", async () => {
  const namespace = await createNamespace();
  const names = Array.from({ length: 510 }, (_, i) => `item-${1000 + i}`);
  const create = (name: string) => api.create(ConfigMap, namespace, { metadata: { name, labels: { a: "b" } } });
  for (let i = 0; i < names.length; i += 30) await Promise.all(names.slice(i, i + 30).map(create));
  const pages: string[][] = [];
  for await (const { items } of api.pages(ConfigMap, { namespace, selector: "a in (b, c)", metadataOnly: true })) {
    pages.push(items.map((item) => item.metadata.name));
    await create(`late-${pages.length}`);
  }
  expect(pages).toEqual([names.slice(0, 500), names.slice(500)]);
  expect(await api.list(ConfigMap, { namespace, selector: "a=c", metadataOnly: true })).toEqual([]);
});

test("a name never addresses anything but its own object", async () => {
  const { proxy, transport } = await throughProxy();
  const client = new Api(transport);
  const namespace = await createNamespace();
  for (const name of ["", ".", "..", "a/b", "%2e", "\ud800"]) {
    await expect(client.delete(ConfigMap, { namespace, name })).rejects.toThrow("not a legal name");
    await expect(client.get(ConfigMap, { namespace: name, name: "a" })).rejects.toThrow("not a legal namespace");
  }
  expect(proxy.requests).toEqual([]);
  await api.create(ConfigMap, namespace, { metadata: { name: "a" } });
  for (const name of ["a?b", "a#b", "a b", "a\n", "a😀"]) {
    expect(await client.get(ConfigMap, { namespace, name })).toBeUndefined();
  }
});
