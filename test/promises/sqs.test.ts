import { promises } from "./promises.case.ts";

promises(async (rig, controllers, { timersOnClock, ...options } = {}) => {
  if (!rig.sqs) await rig.useSqs();
  if (timersOnClock) await rig.delaySqsByClock();
  const hosts = await Promise.all([rig.watch(controllers, options), rig.work(controllers, options)]);
  return { stop: () => Promise.all(hosts.map((host) => host.stop())) };
});
