// The runs of the user's own simulator that would settle most of a study's unsure verdicts.

import { link } from "../address.js";
import { get, path } from "../api.js";
import { h, more, notice, quiet, stack, table } from "../parts/dom.js";
import { save } from "../parts/files.js";
import { field, form, number } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { count } from "../parts/words.js";

export function nextRuns({ id, result: { model, grid, verdicts } }) {
  if (!verdicts.unsure) return null;
  const wanted = number(6, { min: 1, max: 50, step: 1, required: true });
  const exported = async () => {
    const { runs, events, notes } = await get(path`v1/jobs/${id}/next-runs?count=${wanted.value}`);
    const columns = [
      ["File", ({ file }) => file],
      ["Scenario", ({ file }) => events[file].name, "wide"],
      ["Starts at", ({ file }) => events[file].snapshot ?? "the grid's own"],
      ["Length (s)", ({ file }) => events[file].t_end_s, "number"],
      ["Frames a second", ({ file }) => events[file].frames_per_s, "number"],
    ];
    if (runs.length) save(JSON.stringify(events, null, 2), "events.json");
    return stack(
      notes.map((note) => notice("warn", plain(note))),
      runs.length ? table("Runs to make", columns, runs) : quiet("There is no run to export."),
    );
  };
  const steps = [
    "Export the runs from which training would learn most.",
    "Make them with your simulator, each from rest. Zip their CSV files with that events.json.",
    model
      ? [
          h("a", { href: link("compare", { model, study: id }) }, "Compare them with the model"),
          ", add them and retrain. Then repeat this study.",
        ]
      : [
          h("a", { href: link("data", { grid }) }, "Upload them as recordings"),
          ", and train a model on them.",
        ],
  ];
  return more(
    `Settle the ${count(verdicts.unsure)} unsure with your own simulator`,
    h(
      "ol",
      {},
      steps.map((step) => h("li", {}, step)),
    ),
    form({ label: "Export events.json", primary: false }, exported, field("Runs", wanted)),
  );
}
