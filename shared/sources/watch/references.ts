import { type ObjectMeta, resourceName } from "../../kube/types.ts";
import type { Message } from "../../queue/message.ts";
import { RelatedWatch, type Relation } from "./related.ts";

/** Tells controllers of changes to a kind that they watch. Only their code knows which keys a change concerns. */
export class ReferenceWatch extends RelatedWatch {
  constructor(relation: Relation) {
    super(relation, { role: "watches" });
  }

  listing(): void {}

  listed(): void {}

  changed(meta: ObjectMeta): void {
    const subject = { resource: resourceName(this.stream.selection.kind), namespace: meta.namespace, name: meta.name };
    const source = this.sourceOf(meta);
    for (const { name: controller } of this.controllers) {
      const message: Message = { type: "changed", controller, ...subject, cause: "change", source };
      this.context.wakeForChange(message, this.stream, { object: source, meta });
    }
  }
}
