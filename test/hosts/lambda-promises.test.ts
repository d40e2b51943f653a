import { promises } from "../promises/promises.case.ts";
import { feedLambda, rigLambda } from "../support/lambda.ts";

promises(async (rig, controllers, { timersOnClock, ...options } = {}) => {
  if (!rig.sqs) await rig.useSqs();
  if (timersOnClock) await rig.delaySqsByClock();
  const functions = feedLambda(rig.sqs.client, rig.env, rigLambda(rig, controllers, options));
  rig.defer(functions.stop);
  const watcher = await rig.watch(controllers, options);
  return { stop: () => Promise.all([watcher.stop(), functions.stop()]) };
});
