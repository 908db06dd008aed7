// All jobs, and one of them as it runs.

import { link } from "../address.js";
import { get, path, post, send } from "../api.js";
import { errorFigure } from "../parts/catalog.js";
import { chart } from "../parts/chart.js";
import { deleteButton, unreadables } from "../parts/deleting.js";
import {
  badge,
  bar,
  empty,
  facts,
  fill,
  h,
  load,
  more,
  notice,
  panel,
  quiet,
  stack,
  table,
} from "../parts/dom.js";
import { action } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { poll, pollJob, refresh } from "../parts/polling.js";
import { age, count, duration, jobWords, moment } from "../parts/words.js";

const PAGE = 25;

const jobUrl = (id) => path`v1/jobs/${id}`;
export const isUnfinished = (job) => job.status === "queued" || job.status === "running";
const meter = (job) => h("progress", { value: job.progress, "aria-label": "Progress" });

const cancelButton = (job, outcome) =>
  action(
    "Cancel job",
    outcome,
    async () =>
      confirm(`Cancel “${jobWords(job.request)}”?`) && post(path`v1/jobs/${job.id}/cancel`),
  );

export function progressOf(job) {
  const stage = job.status === "queued" ? "waiting for a worker" : (job.stage ?? "starting");
  const left = job.time_left_s == null ? "" : `, about ${duration(job.time_left_s)} left`;
  return [meter(job), quiet(`${Math.floor(100 * job.progress)}%: ${stage}${left}`)];
}

/** The job once it has ended. Until then, `show` gets its progress and a way to cancel it. */
export async function awaited(id, show, signal) {
  const [progress, outcome] = [stack(), stack()];
  let job;
  await pollJob(signal, async () => {
    job = await get(`${jobUrl(id)}?brief=true`, signal);
    if (!isUnfinished(job)) return true;
    if (!progress.children.length)
      show([progress, h("div", {}, cancelButton(job, outcome)), outcome]);
    fill(progress, progressOf(job));
  });
  return job;
}

export async function jobsView(state, signal) {
  const [all, damaged, one] = [stack(), stack(), stack()];
  const offset = Number(state.offset) || 0;
  let shown;
  const listed = async () => {
    const page = await get(`v1/jobs?limit=${PAGE}&offset=${offset}`, signal);
    await refresh(all, jobTable(page, offset, state.id));
    // Only on a change, or a refusal to delete one would be gone before it is read.
    if (shown !== (shown = JSON.stringify(page.unreadable)))
      fill(damaged, unreadables(page.unreadable, jobUrl));
    all.ariaBusy = null;
  };
  load(all, signal, () => poll(signal, 1500, listed));
  if (state.id) load(one, signal, () => follow(state, one, signal));
  else fill(one, panel("Job", empty("Choose a job to see its progress, loss and log.")));
  return h("div", { class: "split even" }, panel("Jobs", damaged, all), one);
}

function jobTable({ jobs, total }, offset, chosen) {
  if (!total) return empty("No job yet. Run a study under Screening, or train under Models.");
  const columns = [
    [
      "Job",
      (job) =>
        h(
          "a",
          { href: link("jobs", { id: job.id, offset: offset || null }) },
          jobWords(job.request),
        ),
    ],
    ["Status", (job) => badge(job.status)],
    ["Progress", (job) => (isUnfinished(job) ? meter(job) : `${Math.floor(100 * job.progress)}%`)],
    ["Age", (job) => age(job.created), "number"],
  ];
  const node = table("Jobs", columns, jobs, { isCurrent: ({ id }) => id === chosen });
  const turn = (words, to) =>
    h("a", { href: link("jobs", { id: chosen, offset: to || null }) }, words);
  return [
    node,
    bar(
      h("span", { class: "quiet grow" }, `${count(total)} in all, newest first`),
      offset > 0 && turn("Newer", Math.max(0, offset - PAGE)),
      offset + PAGE < total && turn("Older", offset + PAGE),
    ),
  ];
}

/** `study` is one to repeat with the version that this job makes. */
async function follow({ id, study }, node, signal) {
  let job = await get(jobUrl(id), signal);
  const [status, losses, outcome, log] = [stack(), stack(), stack(), h("pre", { tabindex: 0 })];
  const [cancel, logBox] = [h("div", {}, cancelButton(job, outcome)), more("Log", log)];
  const readLog = async () =>
    logBox.open &&
    refresh(
      log,
      (await (await send("GET", path`v1/jobs/${id}/log`, { signal })).text()) || "Nothing yet.",
    );
  logBox.ontoggle = () => readLog().catch((error) => fill(log, error.message));
  const request = more("Request", h("pre", { tabindex: 0 }, JSON.stringify(job.request, null, 2)));
  const remove = deleteButton("Delete job", "this job, with its log and results", jobUrl(id));
  const content = panel(
    jobWords(job.request),
    status,
    cancel,
    outcome,
    losses,
    request,
    logBox,
    remove,
  );
  let drawn;
  await pollJob(signal, async () => {
    job = await get(`${jobUrl(id)}?brief=true`, signal);
    await refresh(status, jobFacts(job, study));
    cancel.hidden = !isUnfinished(job);
    remove.hidden = isUnfinished(job);
    if (drawn !== (drawn = JSON.stringify(job.losses.at(-1)))) fill(losses, lossChart(job.losses));
    if (!content.isConnected) fill(node, content).ariaBusy = null;
    await readLog();
    return !isUnfinished(job);
  });
  return content;
}

function jobFacts(job, study) {
  const { result } = job;
  const [name, version] = result?.model?.split("@") ?? [];
  const model = name && h("a", { href: link("models", { name, version }) }, result.model);
  return [
    isUnfinished(job) && progressOf(job),
    job.error && notice("bad", plain(job.error)),
    result?.reason &&
      notice(
        result.promoted ? "good" : "warn",
        h("strong", {}, result.promoted ? "Promoted. " : "Not promoted. "),
        plain(result.reason),
      ),
    study &&
      name &&
      h(
        "a",
        { href: link("screening", { job: study, model: result.model }) },
        `Repeat the study with ${result.model}`,
      ),
    facts([
      ["Status", badge(job.status)],
      ["Model", model],
      ["Typical error", result?.typical_error != null && errorFigure(result.typical_error)],
      [
        "Results",
        job.kind === "study" &&
          result &&
          h("a", { href: link("screening", { job: job.id }) }, "Open the ranked table"),
      ],
      ["Submitted", moment(job.created)],
      [
        "Took",
        job.started &&
          job.ended &&
          duration((Date.parse(job.ended) - Date.parse(job.started)) / 1000),
      ],
      ["Attempts", job.attempts > 1 && job.attempts],
      [
        "Schedule",
        job.schedule && h("a", { href: link("schedules", { id: job.schedule }) }, job.schedule),
      ],
      ["Id", job.id],
    ]),
  ];
}

function lossChart(losses) {
  if (!losses.length) return null;
  const points = losses.toSorted((a, b) => a.progress - b.progress);
  // Each stage has a loss of its own, so the line breaks between them.
  const gapped = points.flatMap((point, k) =>
    k && point.stage !== points[k - 1].stage ? [{ ...point, loss: null }, point] : [point],
  );
  return chart({
    title: "Training loss",
    xLabel: "Progress (%)",
    yLabel: "Loss (no unit)",
    x: gapped.map((point) => 100 * point.progress),
    lines: [{ values: gapped.map((point) => point.loss), style: "accent", label: "Loss" }],
    log: points.every((point) => point.loss > 0),
    height: 240,
  });
}
