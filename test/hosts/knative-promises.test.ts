import { startKnative } from "../http/support.ts";
import { promises } from "../promises/promises.case.ts";

promises(startKnative);
