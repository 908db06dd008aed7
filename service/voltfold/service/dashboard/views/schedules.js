// Jobs that are submitted by the clock.

import { go, link } from "../address.js";
import { get, path, post, send } from "../api.js";
import { unreadables } from "../parts/deleting.js";
import { badge, bar, empty, h, panel, quiet, stack, table } from "../parts/dom.js";
import { action, field, form, jsonIn, select } from "../parts/forms.js";
import { NONE, jobWords, moment } from "../parts/words.js";

const EXAMPLES = {
  Study: { kind: "study", model: "ieee14-droop", contingencies: "n-1" },
  Training: { kind: "train", model: "mine", grid: "ieee14-droop" },
};

export async function schedulesView(_, signal) {
  const { schedules, unreadable } = await get("v1/schedules", signal);
  const outcome = stack();
  const change = (label, work) =>
    action(label, outcome, async () => (await work()) && go("schedules"));
  const firing = (run) =>
    run ? h("a", { href: link("jobs", { id: run.job_id }) }, moment(run.at)) : NONE;
  const buttons = ({ id, paused, job }) =>
    bar(
      change(paused ? "Resume" : "Pause", () =>
        post(path`v1/schedules/${id}/${paused ? "resume" : "pause"}`),
      ),
      change(
        "Delete",
        () =>
          confirm(`Delete the schedule of “${jobWords(job)}”?`) &&
          send("DELETE", path`v1/schedules/${id}`),
      ),
    );
  const columns = [
    ["Job", ({ job }) => jobWords(job)],
    ["When", ({ cron, timezone }) => [h("code", {}, cron), ` ${timezone}`]],
    ["Next run", ({ paused, next_run }) => (paused ? badge("paused") : moment(next_run))],
    ["Last run", ({ last_run }) => firing(last_run)],
    ["Last skipped", ({ last_skipped }) => firing(last_skipped)],
    [h("span", { class: "unseen" }, "Actions"), buttons],
  ];
  return [
    panel(
      "Schedules",
      unreadables(unreadable, (id) => path`v1/schedules/${id}`),
      schedules.length
        ? table("Schedules", columns, schedules)
        : empty("No schedule yet. Add one to screen or retrain every night."),
      outcome,
    ),
    panel("New schedule", scheduleForm()),
  ];
}

function scheduleForm() {
  const cron = h("input", { required: true, value: "0 2 * * *" });
  const timezone = h("input", {
    required: true,
    value: Intl.DateTimeFormat().resolvedOptions().timeZone ?? "UTC",
  });
  const [example, job] = [
    select(Object.keys(EXAMPLES)),
    h("textarea", { rows: 6, required: true, spellcheck: "false" }),
  ];
  example.onchange = () => (job.value = JSON.stringify(EXAMPLES[example.value], null, 2));
  example.onchange();
  const add = async () => {
    await post("v1/schedules", {
      cron: cron.value,
      timezone: timezone.value,
      job: jsonIn(job, "The job"),
    });
    go("schedules");
  };
  return form(
    "Add schedule",
    add,
    [field("Cron", cron), field("Time zone", timezone), field("Start from", example)],
    field("Job (JSON)", job),
    quiet(
      "Cron is minute, hour, day of month, month and day of week. A slot is skipped while the last job is unfinished.",
    ),
  );
}
