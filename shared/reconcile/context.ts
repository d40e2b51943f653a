import { requireAccess, requireOwns } from "../define/access.ts";
import type { Context } from "../define/context.ts";
import type { ObjectOf, Resource } from "../define/resource.ts";
import type { KubeObject } from "../kube/types.ts";
import { Children } from "./children.ts";
import { parseObject } from "./parse.ts";
import type { Pass } from "./pass.ts";
import type { Reporter } from "./report.ts";
import type { Scope } from "./scope.ts";

/** The `ctx` of one pass. Its methods do not use `this`, so they can be destructured. */
export function createContext(pass: Pass, scope: Scope, primary: KubeObject, reporter: Reporter): Context {
  const { controller } = pass;
  const children = new Children(scope.api, pass.identity, primary);

  /** One invalid object must not stop the passes of others that read it, so it is given as it is stored. */
  async function typed<K extends Resource>(kind: K, raw: KubeObject): Promise<ObjectOf<K>> {
    return kind.spec ? ((await parseObject(kind, raw)).object ?? raw) : raw;
  }

  return {
    async get(kind, name, { namespace = primary.metadata.namespace } = {}) {
      requireAccess(controller, kind, "get");
      const raw = await scope.api.get(kind, { namespace, name });
      return raw && typed(kind, raw);
    },
    async apply(kind, object) {
      requireOwns(controller, kind);
      return typed(kind, await children.apply(kind, object));
    },
    get status() {
      return reporter.earlierFields();
    },
    event: ({ type, reason, message }) => reporter.addEvent({ type, reason, message }),
    log: pass.log,
    signal: scope.signal,
    attempt: pass.attempt,
  };
}
