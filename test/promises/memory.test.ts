import { promises } from "./promises.case.ts";

promises((rig, controllers, options) => rig.start(controllers, options));
