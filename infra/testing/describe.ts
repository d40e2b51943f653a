import { stringify } from "yaml";
import type { KubeObject } from "../../shared/kube/types.ts";
import { printable } from "../../shared/util/text.ts";
import type { PassRecord } from "./driver.ts";
import type { RecordedEvent } from "./objects.ts";

const SHOWN_PASSES = 12;

/** A heading and its lines, indented. */
export function section(title: string, lines: readonly string[]): string {
  return [`${title}:`, ...(lines.length > 0 ? lines : ["none"]).map((line) => `  ${printable(line)}`)].join("\n");
}

export function describePasses(passes: readonly PassRecord[]): string {
  const lines = passes.slice(-SHOWN_PASSES).map(({ controller, name, cause, outcome, error, writes }) => {
    const wrote = writes.length > 0 ? `wrote ${writes.join(", ")}` : "wrote nothing";
    return `${controller} on ${name} (${cause}): ${outcome}${error ? ` (${error})` : ""}, ${wrote}`;
  });
  return section(
    passes.length > SHOWN_PASSES ? `The last ${SHOWN_PASSES} of ${passes.length} passes` : "Passes",
    lines,
  );
}

export function describeObject(title: string, object: object | undefined, events: readonly RecordedEvent[]): string {
  const shown = object && { ...object, metadata: { ...(object as KubeObject).metadata, managedFields: undefined } };
  const lines = events.map(({ type, reason, message, count }) => `${type} ${reason} (x${count}): ${message}`);
  const yaml = shown ? stringify(shown).trimEnd().split("\n") : ["it does not exist"];
  return `${section(title, yaml)}\n${section("Events", lines)}`;
}
