import * as z from "zod";
import { BODY_LIMIT } from "../http/guards.ts";
import { resyncRequest } from "./resync-request.ts";

const json = (schema: z.ZodType): object => ({ "application/json": { schema: z.toJSONSchema(schema) } });

/** Describes the HTTP trigger. With `iam`, requests are signed and bear no token. */
export function openApiDocument(app: string, controllers: string[], iam: boolean): object {
  const refused = (description: string): object => ({ description, content: json(z.object({ error: z.string() })) });
  const controller = z.enum(controllers).describe("Only this controller's objects").optional();
  const request = resyncRequest.extend({ controller }).describe(resyncRequest.description ?? "");
  const scheme = iam
    ? { type: "apiKey", in: "header", name: "Authorization", description: "AWS Signature Version 4, for lambda" }
    : { type: "http", scheme: "bearer", description: "LATCH_TOKEN" };
  const post = {
    operationId: "resync",
    summary: "Wake objects, so that their controllers look at them again",
    requestBody: { required: true, content: json(request) },
    responses: {
      202: { description: "The queue has every wake-up", content: json(z.object({ queued: z.int().nonnegative() })) },
      400: refused("The body cannot be used"),
      ...(iam
        ? { 403: { description: "Lambda refused the signature" } }
        : { 401: refused("A missing or wrong token") }),
      413: refused(`The body is over ${BODY_LIMIT} bytes`),
      503: refused("The API server or the queue failed, or the host is stopping. It is safe to ask again"),
    },
  };
  return {
    openapi: "3.1.0",
    info: { title: `${app} (kubelatch)`, version: "1" },
    security: [{ caller: [] }],
    components: { securitySchemes: { caller: scheme } },
    paths: { "/resync": { post } },
  };
}
