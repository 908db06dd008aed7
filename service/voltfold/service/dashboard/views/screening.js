// Runs a study, follows it, and shows what it found.

import { link } from "../address.js";
import { get, path, post } from "../api.js";
import { gridModels } from "../parts/catalog.js";
import { empty, fill, h, load, notice, panel, stack, table } from "../parts/dom.js";
import { form } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { age, count, jobWords } from "../parts/words.js";
import { awaited, isUnfinished } from "./jobs.js";
import { studyFields } from "./study_form.js";
import { studyResults } from "./study_results.js";

export async function screeningView(state, signal) {
  const [choices, job] = await Promise.all([
    gridModels(signal),
    state.job && get(path`v1/jobs/${state.job}`, signal),
  ]);
  if (job && job.kind !== "study") throw new Error(`Job ${job.id} is not a study.`);
  const { model, grid, snapshot } = state;
  const last = job ? { ...job.request, ...(model && { model }) } : { model, grid, snapshot };
  const { fields, below: settings, request } = studyFields(choices, last);
  const run = async () => link("screening", { job: (await post("v1/jobs", await request())).id });
  const below = stack();
  load(below, signal, () => (job ? follow(job, below, state, signal) : earlier(signal))).then(
    () => {
      // A form with all its settings in sight can fill the window.
      const isBusy = scrollY > 0 || document.activeElement.closest("form");
      if (job && !isBusy && below.getBoundingClientRect().top > 0.7 * innerHeight)
        below.scrollIntoView({ block: "start" });
    },
  );
  return [
    h(
      "section",
      { class: "panel", "aria-label": "New study" },
      form("Run study", run, fields, settings),
    ),
    below,
  ];
}

async function follow(job, node, state, signal) {
  const show = (progress) => (fill(node, panel(jobWords(job.request), progress)).ariaBusy = null);
  if (isUnfinished(job)) job = { ...(await awaited(job.id, show, signal)), request: job.request };
  if (job.status === "succeeded") return studyResults(job, state, signal);
  return notice(
    job.error ? "bad" : "warn",
    job.error ? `The study failed. ${plain(job.error)}` : "The study was cancelled.",
  );
}

async function earlier(signal) {
  const studies = (await get("v1/jobs?limit=200", signal)).jobs.filter(
    (job) => job.kind === "study",
  );
  const tally = (verdict) => (job) => (job.result ? count(job.result.verdicts[verdict]) : "");
  const columns = [
    ["Study", (job) => h("a", { href: link("screening", { job: job.id }) }, jobWords(job.request))],
    ["Status", (job) => job.status],
    ["Insecure", tally("insecure"), "number"],
    ["Unsure", tally("unsure"), "number"],
    ["Secure", tally("secure"), "number"],
    ["Age", (job) => age(job.created), "number"],
  ];
  const none = empty(
    "No study yet. Pick a model or a grid, and press Run study to see which disturbances would hurt.",
  );
  return panel(
    "Recent studies",
    studies.length ? table("Recent studies", columns, studies.slice(0, 20)) : none,
  );
}
