import { defineApp } from "kubelatch";
import { site } from "./controllers/site/site.ts";

export default defineApp({ name: "kubelatch", controllers: [site] });
