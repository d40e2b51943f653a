import { defineResource, immutable, keyedList, podTemplate, setList, withRules } from "kubelatch";
import * as z from "zod";

export const Pool = defineResource({
  group: "example.com",
  version: "v1",
  kind: "Pool",
  shortNames: ["pl"],
  categories: ["all"],
  columns: [{ name: "Zone", jsonPath: ".spec.zone" }],
  spec: z.object({
    zone: immutable(z.string()),
    size: withRules(z.object({ min: z.int(), max: z.int() }), {
      rule: "self.min <= self.max",
      message: "min exceeds max",
    }),
    ports: keyedList(z.object({ name: z.string(), port: z.int() }), "name").max(16),
    tags: setList(z.string()).optional(),
    template: podTemplate,
  }),
});
