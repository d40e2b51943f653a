import { defineApp } from "kubelatch";
import { jobsetControllers } from "../../../functions/controllers/jobset/index.ts";

export default defineApp({ name: "bench-jobsets", controllers: jobsetControllers });
