import { expect } from "vitest";
import type { Started } from "../support/process.ts";

/** An app with one Widget controller, whose `reconcile(widget, ctx)` has this body. */
export function widgetApp(group: string, body = "return { status: { seen: widget.spec.size } };", top = ""): string {
  return `import { defineApp, defineController, defineResource } from "kubelatch";
import * as z from "zod";
${top}
const Widget = defineResource({
  group: "${group}", version: "v1", kind: "Widget",
  spec: z.object({ size: z.number().int().default(1) }),
  status: z.object({ seen: z.number().int().optional() }),
});
const widget = defineController({
  name: "widget",
  for: Widget,
  async reconcile(widget, ctx) { ${body} },
});
export default defineApp({ name: "widgets", controllers: [widget] });
`;
}

/** Checks that a command ended with code 1, one message and no stack trace. Returns the message. */
export async function refusal(cli: Started): Promise<string> {
  expect(await cli.exited, cli.stderr()).toBe(1);
  expect(cli.stderr()).toMatch(/^kubelatch: /);
  expect(cli.stderr().match(/^kubelatch: /gm)).toHaveLength(1);
  expect(cli.stdout() + cli.stderr()).not.toMatch(/(\n|\\n)\s+at /);
  expect(cli.logs().filter(({ level }) => level !== "info")).toEqual([]);
  return cli.stderr();
}
