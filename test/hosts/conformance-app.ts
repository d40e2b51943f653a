/** The source of an app whose spec says how each pass goes. No two passes write the same status. */
export const conformanceApp = (name: string) => `
  import { defineApp, defineController, defineResource, kinds, TerminalError } from "kubelatch";
  import * as z from "zod";

  const Probe = defineResource({
    group: "${name}.test.example",
    version: "v1",
    kind: "Probe",
    spec: z.object({
      text: z.string().default(""),
      failures: z.int().default(0),
      stall: z.boolean().default(false),
      rounds: z.int().default(0),
    }),
    status: z.object({ passes: z.int(), attempt: z.int(), settings: z.string() }),
  });

  const probe = defineController({
    name: "probe",
    for: Probe,
    owns: [kinds.ConfigMap],
    async reconcile({ metadata: { name }, spec }, ctx) {
      if (spec.stall) throw new TerminalError("Refused", "the spec asks to stall");
      if (ctx.attempt < spec.failures) throw new Error("not yet");
      if (spec.text) await ctx.apply(kinds.ConfigMap, { metadata: { name }, data: { text: spec.text } });
      const passes = (ctx.status.passes ?? 0) + 1;
      // Backwards, since a secret would be masked.
      const settings = [...JSON.stringify(ctx.settings)].reverse().join("");
      const status = { passes, attempt: ctx.attempt, settings };
      return passes < spec.rounds ? { status, requeueAfter: "1s" } : { status };
    },
  });

  export default defineApp({
    name: "${name}",
    controllers: [probe],
    settings: z.object({ API_KEY: z.string(), LIMIT: z.coerce.number(), PATTERN: z.string() }),
    deploy: { env: { PATTERN: "$(HOME) $$ $5" }, secrets: ["API_KEY"] },
  });`;

export const SETTINGS = { API_KEY: "a-secret-key", LIMIT: "7" };
