import type { Settings } from "../../shared/hosts/settings.ts";
import type { Key, Outcome } from "../../shared/reconcile/common/outcome.ts";
import type { CompiledApp } from "../build/load-app.ts";
import type { Manifest } from "../local/apply.ts";

/** What `kubelatch dev` needs to know of an app, whose code it never runs in its own process. */
export interface AppFacts {
  /** Each with the `file:line` that defines it. */
  crds: { crd: Manifest; place: string }[];
  /** The resources that are worth listing, as kubectl names them. */
  resources: string[];
  /** The kinds that have controllers and lie outside every namespace. */
  clusterScoped: string[];
}

export interface Launch {
  settings: Settings;
  build: string;
  /** Variables to set first. */
  env: NodeJS.ProcessEnv;
  /** Whether the watcher may keep a checkpoint in the cluster. */
  checkpoint: boolean;
}

/** What the app's process is told. */
export type Order =
  | { type: "load"; compiled: CompiledApp; settings: Settings; env: NodeJS.ProcessEnv }
  | { type: "start"; launch: Launch }
  | { type: "stop" };

export interface Subject {
  key: Key;
  kind: string;
  /** Whether another controller has the same kind. */
  shared: boolean;
}

/** An epoch time, which is only an upper bound unless `exact`. */
export interface NextPass {
  at: number;
  exact: boolean;
}

export interface PassEnd extends Subject {
  outcome: Outcome["type"];
  /** Such as `Ready=False`, or an external kind's phase. */
  state: string;
  /** The reason and message, if all is not well. */
  why: string;
  duration: number;
  next?: NextPass | undefined;
  /** The top of the stack, for the first failure in a row. */
  frames: string[];
}

/** What the app's process says. */
export type News =
  | { type: "loaded"; facts: AppFacts }
  | { type: "started"; port: number }
  /** It can do nothing further. */
  | { type: "failed"; message: string }
  | { type: "alive" }
  | { type: "log"; text: string }
  | { type: "began"; subject: Subject }
  | { type: "ended"; pass: PassEnd };
