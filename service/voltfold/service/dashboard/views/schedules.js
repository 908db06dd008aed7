// Jobs that are submitted by the clock.

import { link } from "../address.js";
import { get, path, post, send } from "../api.js";
import { gridModels, trainingChoices } from "../parts/catalog.js";
import { unreadables } from "../parts/deleting.js";
import { badge, bar, empty, fill, h, load, panel, quiet, stack, table } from "../parts/dom.js";
import { action, field, form, select } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { poll, refresh } from "../parts/polling.js";
import { NONE, count, jobWords, moment } from "../parts/words.js";
import { augmentFields } from "./augment_form.js";
import { studyFields } from "./study_form.js";
import { trainFields } from "./train_form.js";

const DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const MOST_FIRINGS = 20;
const scheduleUrl = (id) => path`v1/schedules/${id}`;

export async function schedulesView(state, signal) {
  const [{ unreadable }, choices, training] = await Promise.all([
    get("v1/schedules", signal),
    gridModels(signal),
    trainingChoices(signal),
  ]);
  const [listed, outcome] = [stack(), stack()];
  const update = async () => {
    const [{ schedules }, recent, own] = await Promise.all([
      get("v1/schedules", signal),
      get("v1/jobs?limit=200", signal),
      state.id && get(path`v1/jobs?limit=${MOST_FIRINGS}&schedule=${state.id}`, signal),
    ]);
    const change = (label, work) => action(label, outcome, async () => (await work()) && update());
    await refresh(
      listed,
      scheduleTable(schedules, recent.jobs, state.id, change),
      own && firings(own),
    );
    listed.ariaBusy = null;
  };
  load(listed, signal, () => poll(signal, 2000, update));
  const kinds = {
    Training: trainFields(training),
    Study: studyFields(choices, {}, { preferNewest: true }),
    Augmentation: augmentFields(choices),
  };
  return [
    panel("Schedules", unreadables(unreadable, scheduleUrl), listed, outcome),
    panel("New schedule", scheduleForm(kinds)),
  ];
}

function scheduleTable(schedules, jobs, chosen, change) {
  if (!schedules.length) return empty("No schedule yet. Add one to screen or retrain every night.");
  const jobLink = ({ job_id, at }) => h("a", { href: link("jobs", { id: job_id }) }, moment(at));
  const lastRun = ({ last_run, last_skipped }) => {
    const status = jobs.find(({ id }) => id === last_run?.job_id)?.status;
    const isSkipping = last_skipped && Date.parse(last_skipped.at) > Date.parse(last_run?.at ?? 0);
    return [
      last_run ? [jobLink(last_run), " ", status && badge(status)] : "Not yet",
      isSkipping && quiet("Skipped at ", jobLink(last_skipped), ", as that job was unfinished"),
    ];
  };
  const buttons = ({ id, paused, job }) =>
    bar(
      change(paused ? "Resume" : "Pause", () =>
        post(`${scheduleUrl(id)}/${paused ? "resume" : "pause"}`),
      ),
      change(
        "Delete",
        () =>
          confirm(`Delete the schedule of “${jobWords(job)}”?`) && send("DELETE", scheduleUrl(id)),
      ),
    );
  const columns = [
    ["Job", ({ id, job }) => h("a", { href: link("schedules", { id }) }, jobWords(job))],
    ["When", ({ cron, timezone }) => [cronWords(cron), `, ${timezone}`]],
    ["Next run", ({ paused, next_run }) => (paused ? badge("paused") : moment(next_run))],
    ["Last run", lastRun],
    [h("span", { class: "unseen" }, "Actions"), buttons],
  ];
  return table("Schedules", columns, schedules, { isCurrent: ({ id }) => id === chosen });
}

function firings({ jobs, total }) {
  const outcomeOf = ({ id, error, result }) => {
    if (result?.verdicts) {
      const tally = Object.entries(result.verdicts).map(
        ([verdict, rows]) => `${count(rows)} ${verdict}`,
      );
      const where = result.latest_snapshot ? ` at ${result.latest_snapshot}` : "";
      return h("a", { href: link("screening", { job: id }) }, tally.join(", "), where);
    }
    if (result?.model) return `${result.model}, ${result.promoted ? "promoted" : "not promoted"}`;
    return error ? plain(error) : NONE;
  };
  const columns = [
    ["Fired", ({ id, created }) => h("a", { href: link("jobs", { id }) }, moment(created))],
    ["Status", ({ status }) => badge(status)],
    ["Outcome", outcomeOf],
  ];
  return [
    h("h3", {}, "Jobs of the chosen schedule"),
    total ? table("Jobs of the chosen schedule", columns, jobs) : quiet("None."),
    total > jobs.length && quiet(`These are the newest ${jobs.length} of ${count(total)}.`),
  ];
}

function cronWords(cron) {
  const [, minute, hour, day] = cron.match(/^(\d+) (\d+|\*) \* \* ([0-7]|\*)$/) ?? [];
  if (!minute || (hour === "*" && day !== "*")) return h("code", {}, cron);
  if (hour === "*") return `Every hour at minute ${Number(minute)}`;
  const clock = [hour, minute].map((part) => part.padStart(2, "0")).join(":");
  return `Every ${day === "*" ? "day" : DAYS[day % 7]} at ${clock}`;
}

/** Each of `kinds` has a job's `fields`, what goes `below` them, and its `request()`. */
function scheduleForm(kinds) {
  const kind = select(Object.keys(kinds));
  const repeat = select([
    ["*", "Every day"],
    ...DAYS.map((day, k) => [String(k), `Every ${day}`]),
    ["hour", "Every hour"],
    ["cron", "By a cron line"],
  ]);
  const time = h("input", { type: "time", required: true, value: "02:00" });
  const minute = h("input", { type: "number", required: true, min: 0, max: 59, value: 0 });
  const cron = h("input", {
    required: true,
    value: "0 2 * * *",
    title: "Minute, hour, day of month, month and day of week",
  });
  const timezone = h("input", {
    required: true,
    value: Intl.DateTimeFormat().resolvedOptions().timeZone ?? "UTC",
  });
  const [when, job] = [h("span"), stack()];
  const whens = { hour: field("At minute", minute), cron: field("Cron", cron) };
  repeat.onchange = () => fill(when, whens[repeat.value] ?? field("At", time));
  kind.onchange = () => {
    const { fields, below } = kinds[kind.value];
    fill(job, h("div", { class: "row" }, fields), below);
  };
  repeat.onchange();
  kind.onchange();
  const add = async () => {
    const [hours, minutes] = time.value.split(":").map(Number);
    const lines = { hour: `${minute.value} * * * *`, cron: cron.value };
    await post("v1/schedules", {
      cron: lines[repeat.value] ?? `${minutes} ${hours} * * ${repeat.value}`,
      timezone: timezone.value,
      job: await kinds[kind.value].request(),
    });
    return link("schedules");
  };
  return form(
    { label: "Add schedule", above: [h("div", { class: "row" }, field("Job", kind)), job] },
    add,
    [field("Repeat", repeat), when, field("Time zone", timezone)],
    quiet("A run is skipped while the last one is unfinished."),
  );
}
