import { request } from "node:http";
import { text } from "node:stream/consumers";
import { defineController } from "kubelatch";
import { startServe } from "../../shared/hosts/serve.ts";

export const TOKEN = "t0ken-that-no-log-may-hold";
export const BEARER = { authorization: `Bearer ${TOKEN}` };

export const urlOf = (host) => `http://127.0.0.1:${host.port}`;

export const reportSize = ({ spec }) => ({ status: { size: spec.size } });
export const controller = (Widget, reconcile = reportSize, name = "widget") =>
  defineController({ name, for: Widget, reconcile });

/** Posts a body, as JSON unless it is text already. */
export async function post(url, body, headers = BEARER, signal = undefined) {
  const sent = typeof body === "string" ? body : JSON.stringify(body);
  const response = await fetch(url, { method: "POST", headers, body: sent, signal });
  return { status: response.status, ...(await response.json()) };
}

/** Sends the start of a body and never its end, so an answer proves that the rest was not waited for. */
export function postUnfinished(url, headers, start) {
  return new Promise((resolve, reject) => {
    const sending = request(url, { method: "POST", headers, agent: false }, async (response) => {
      resolve({ status: response.statusCode, ...JSON.parse(await text(response)) });
      sending.destroy();
    });
    sending.on("error", reject).write(start);
  });
}

/** Starts the function by itself. */
export const serve = (rig, controllers, options) =>
  rig.start(controllers, { LATCH_TOKEN: TOKEN, ...options, host: startServe });

/** Starts a watcher that dispatches to `url`. */
export const dispatch = (rig, controllers, url, options) =>
  rig.watch(controllers, { LATCH_TOKEN: TOKEN, LATCH_FUNCTION_URL: url, ...options });

/** Starts the function and its watcher. */
export async function startKnative(rig, controllers, options) {
  const served = await serve(rig, controllers, options);
  const watcher = await dispatch(rig, controllers, urlOf(served), options);
  return { ...watcher, stop: () => watcher.stop().then(served.stop) };
}
