import type { App } from "../../shared/define/app.ts";
import type { Controller } from "../../shared/define/controller.ts";
import type { AppOptions } from "../../shared/hosts/assembly.ts";
import type { Settings } from "../../shared/hosts/settings.ts";
import type { KubeObject } from "../../shared/kube/types.ts";
import { createLogger, formatLine } from "../../shared/observe/log.ts";
import type { FinishedPass } from "../../shared/observe/series.ts";
import type { Key } from "../../shared/reconcile/common/outcome.ts";
import { conditionsOf } from "../../shared/reconcile/status/conditions.ts";
import { isObject } from "../../shared/util/json.ts";
import { truncate } from "../../shared/util/text.ts";
import { nextPass } from "./next-pass.ts";
import type { News, Subject } from "./protocol.ts";

const LEVELS = ["debug", "info", "warn", "error", "silent"];
const OUR_CODE = new URL("../..", import.meta.url).href;
/** The app's call lies about ten frames below a refusal by the API server, and Node keeps ten. */
const STACK_DEPTH = 40;

/** The options that make a host tell of its passes and its log. */
export function observe(
  app: App,
  settings: Settings,
  tell: (news: News) => void,
): Pick<AppOptions, "app" | "log" | "onPass"> {
  Error.stackTraceLimit = Math.max(Error.stackTraceLimit, STACK_DEPTH);
  const wanted = LEVELS.slice(LEVELS.indexOf(settings.LATCH_LOG_LEVEL));
  /** From the record that a host logs just before it reports the pass. */
  let last = { attempt: 0, frames: [] as string[] };

  function write(line: string): void {
    const { pass, ...record } = JSON.parse(line);
    if (typeof record.stack === "string") record.stack = appFrames(record.stack);
    const shown = wanted.includes(record.level);
    if (record.msg === "pass ended" && "outcome" in record) {
      const { attempt = 0 } = record;
      last = { attempt, frames: shown && attempt === 0 ? formatLine(record).split("\n").slice(1) : [] };
    } else if (shown && (pass || record.msg !== "listening")) {
      tell({ type: "log", text: formatLine(record) });
    }
  }

  function subject(key: Key, kind: string): Subject {
    return { key, kind, shared: app.controllers.filter((each) => each.for.kind === kind).length > 1 };
  }

  function onPass({ key, kind, outcome, duration }: FinishedPass): void {
    const { condition, status } = outcome.details ?? {};
    const unmet = condition?.status === "True" ? undefined : condition;
    const why = [unmet?.reason, "message" in outcome ? outcome.message : unmet?.message].filter(Boolean).join(": ");
    const pass = {
      ...subject(key, kind),
      outcome: outcome.type,
      state: condition ? `${condition.type}=${condition.status}` : truncate(stateOf(status), 100),
      why: truncate(why, 1000),
      next: nextPass(outcome, last.attempt, settings.LATCH_QUEUE_URL !== undefined, Date.now()),
      frames: last.frames,
      duration,
    };
    tell({ type: "ended", pass });
  }

  /** A pass that hangs is never reported, so its start is told too. */
  function announcing(controller: Controller): Controller {
    const { reconcile, finalize } = controller;
    const began = (object: object): void => {
      const { namespace, name } = (object as KubeObject).metadata;
      const key = { controller: controller.name, namespace: namespace || undefined, name };
      tell({ type: "began", subject: subject(key, controller.for.kind) });
    };
    return {
      ...controller,
      reconcile(object, ctx) {
        began(object);
        return reconcile.call(controller, object, ctx);
      },
      ...(finalize && {
        finalize(object, ctx) {
          began(object);
          return finalize.call(controller, object, ctx);
        },
      }),
    };
  }

  return {
    app: { ...app, controllers: app.controllers.map(announcing) },
    log: createLogger({ level: wanted.includes("debug") ? "debug" : "info", destination: { write } }),
    onPass,
  };
}

/** Leaves out kubelatch's frames and Node's, unless there are no others. */
function appFrames(stack: string): string {
  const frames = stack.split("\n").filter((line) => /^\s+at .*:\d+:\d+\)?$/.test(line));
  const theirs = frames.filter((frame) => !frame.includes(OUR_CODE) && !/[ (]node:/.test(frame));
  return theirs.length > 0 ? theirs.join("\n") : stack;
}

/** An external kind has no Ready of ours, so this gives its phase, or else the last of its conditions that is true. */
function stateOf(status: unknown): string {
  const { phase, state } = isObject(status) ? status : {};
  const holding = conditionsOf({ status }).findLast((condition) => condition.status === "True")?.type;
  const candidates = [phase, isObject(state) ? state.phase : state, holding];
  return candidates.find((each) => typeof each === "string") ?? "";
}
