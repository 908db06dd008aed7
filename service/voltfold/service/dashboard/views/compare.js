// A model beside reference runs of the user's own simulator, which can then train its next version.

import { link, remember } from "../address.js";
import { post, path } from "../api.js";
import { gridModels, namesIn, optionsOf, pick } from "../parts/catalog.js";
import { chart } from "../parts/chart.js";
import {
  badge,
  bar,
  empty,
  facts,
  fill,
  h,
  handle,
  list,
  notice,
  panel,
  quiet,
  row,
  stack,
  table,
} from "../parts/dom.js";
import { action, field, form, select } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { FIGURES, NONE, count, eventWords, fixed, percent } from "../parts/words.js";
import { runsFields } from "./runs_upload.js";

export async function compareView(state, signal) {
  const choices = new Map([...(await gridModels(signal))].filter(([, { card }]) => !card.isGrid));
  if (!choices.size)
    return empty("There is no model of a grid to compare. Train one under Models.");
  const recorded = [...choices].find(([, { card }]) => card.dataset)?.[0];
  const model = select(optionsOf(choices), pick(choices, state.model ?? recorded));
  const [runs, buses] = [
    runsFields("Reference runs"),
    h("input", { placeholder: "the most telling" }),
  ];
  const found = stack(
    empty(
      "Upload runs of your own simulator to see how far the model is from them. Use new ones, since runs that it has learned from flatter it. Nothing is stored until you add them.",
    ),
  );
  const compare = async () => {
    const [body, request] = [await runs.body(), await runs.body({ buses })];
    request.set("model", choices.get(model.value).version);
    fill(found);
    const reply = await post("v1/comparisons", request, signal);
    fill(found, comparison(reply, body, await namesIn(reply.grid, signal), state.study));
  };
  model.onchange = () => {
    remember({ model: model.value, study: null });
    delete state.study;
  };
  const fields = [field("Model", model), runs.field, field("Curves at buses", buses)];
  return [
    panel("Compare a model with reference runs", form("Compare", compare, fields, runs.below)),
    found,
  ];
}

const worseError = (run) => Math.max(run.swing_error, run.drift_error);
const isMisleading = (run) => run.trust === "inside" && !run.within_estimate;

function comparison(reply, body, names, study) {
  const { model, runs, inside, inside_but_beyond_estimate: beyond, report } = reply;
  const ranked = runs.toSorted((one, other) => worseError(other) - worseError(one));
  const detail = stack(runDetail(ranked[0], names));
  const estimate = (run) =>
    isMisleading(run)
      ? h("strong", { class: "bad" }, `! ${percent(run.error_estimate)}`)
      : percent(run.error_estimate);
  const columns = [
    ["Run", (run) => [handle(run.name), run.trust === "outside" && [" ", badge("outside")]]],
    ["Swing error", (run) => percent(run.swing_error), "number"],
    ["Drift error", (run) => percent(run.drift_error), "number"],
    ["Model's estimate", estimate, "number"],
  ];
  return h(
    "div",
    { class: "split even" },
    stack(
      panel(
        `${model} against the reference`,
        beyond > 0 &&
          notice(
            "bad",
            `In ${count(beyond)} of the ${count(inside)} runs that it vouched for, the model is more wrong than it says. Its verdicts on such scenarios cannot be relied on.`,
          ),
        facts([
          ["Median swing error", percent(reply.median_swing_error)],
          ["Median drift error", percent(reply.median_drift_error)],
          ["Inside its validation", `${count(inside)} of ${count(runs.length)} runs`],
        ]),
        table("Compared runs", columns, ranked, {
          onPick: (run) => fill(detail, runDetail(run, names)),
          isCurrent: (run) => run === ranked[0],
          kind: "short",
        }),
        quiet(
          "Predicting that nothing changes gives an error of 100%. The swing is how the buses move against each other, and the drift how all angles turn together. The worst run comes first.",
        ),
        report.length > 0 && [
          h("h3", {}, "Import report"),
          list(report.map((line) => plain(line))),
        ],
      ),
      panel("Learn from these runs", retraining(reply, body, study)),
    ),
    detail,
  );
}

function retraining({ model, grid, dataset }, body, study) {
  if (!dataset)
    return h(
      "p",
      {},
      `${model} did not learn from recordings. `,
      h("a", { href: link("data", { grid }) }, "Upload the runs as recordings"),
      ", and train a model on those.",
    );
  const outcome = stack();
  let added;
  const retrain = async () => {
    // As in the comparison, whose report names those that failed.
    body.set("leave_out_failed", true);
    added ??= await post(path`v1/datasets/${dataset}/runs`, body);
    const request = { kind: "train", model: model.split("@")[0], start_from: model };
    return link("jobs", { id: (await post("v1/jobs", request)).id, study });
  };
  return [
    quiet(
      `This adds them to the recordings “${dataset}”, and trains a new version that starts from ${model}. That version serves only if it is good enough.`,
    ),
    bar(action("Add the runs and retrain", outcome, retrain, { class: "primary" })),
    outcome,
  ];
}

function runDetail(run, names) {
  const { curves, events } = run;
  const [bus, charts] = [select(curves.buses.map((id, k) => [k, names.bus(id)])), stack()];
  const spans = events
    .filter(({ type }) => type === "fault")
    .map((each) => [each.at_s, each.clear_s]);
  const both = (title, yLabel, series) =>
    chart({
      title,
      xLabel: "Time (s)",
      yLabel,
      x: curves.time_s,
      spans,
      lines: [
        { values: series(curves.model), style: "accent", label: "Model" },
        { values: series(curves.reference), style: "second", label: "Reference" },
      ],
    });
  bus.onchange = () =>
    fill(
      charts,
      both("Voltage", "Voltage (pu)", ({ vm_pu }) => vm_pu[bus.value]),
      both("Swing of its angle", "Angle (°)", ({ va_degree }) => va_degree[bus.value]),
      both("Drift of all angles", "Angle (°)", (each) => each.common_angle_degree),
    );
  bus.onchange();
  return h(
    "section",
    { class: "panel", "aria-label": "Chosen run" },
    row(h("h2", { class: "grow" }, run.name), field("Bus", bus)),
    list([
      ...(run.snapshot ? [`At the snapshot ${run.snapshot}`] : []),
      ...events.map((event) => eventWords(event, names)),
    ]),
    run.status !== "ok" && notice("bad", "The model's run stops before the reference's."),
    run.trust === "outside" &&
      notice(
        "warn",
        h("strong", {}, "The model does not vouch for this run."),
        list(run.trust_reasons.map((reason) => plain(reason))),
      ),
    charts,
    metricTable(run.metrics),
  );
}

/** Only those that the reference's voltages give. */
function metricTable(metrics) {
  const shown = (name, value) => fixed(value, FIGURES[name].digits + 1);
  const range = (name) => {
    const { low, high } = metrics[name];
    if (low == null) return high == null ? NONE : `up to ${shown(name, high)}`;
    return high == null
      ? `from ${shown(name, low)}`
      : `${shown(name, low)} to ${shown(name, high)}`;
  };
  const reference = (name) => {
    const { low, high, reference: value } = metrics[name];
    const text = shown(name, value);
    const isOut = value < (low ?? -Infinity) || value > (high ?? Infinity);
    return isOut ? h("strong", { class: "bad" }, `! ${text}`) : text;
  };
  const columns = [
    ["Figure", (name) => `${FIGURES[name].words} (${FIGURES[name].unit})`],
    ["Reference", reference, "number"],
    ["Model", (name) => shown(name, metrics[name].model), "number"],
    ["Model's range", range, "number"],
  ];
  const known = Object.keys(FIGURES).filter((name) => metrics[name]?.reference != null);
  return (
    known.length > 0 && [
      table("Figures", columns, known, { kind: "dense" }),
      quiet("! marks a reference outside the range that a study would give."),
    ]
  );
}
