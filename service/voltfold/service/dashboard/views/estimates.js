// A measured window: what it shows of each unit's parameters, and how well the model then follows it.

import { go, link } from "../address.js";
import { get, path, post } from "../api.js";
import { gridModels, namesIn, optionsOf } from "../parts/catalog.js";
import { chart } from "../parts/chart.js";
import { fill, h, handle, list, load, notice, panel, quiet, stack, table } from "../parts/dom.js";
import {
  check,
  checkbox,
  field,
  fileInput,
  form,
  formData,
  nameInput,
  select,
} from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { pollJob, refresh } from "../parts/polling.js";
import { NONE, percent, rounded } from "../parts/words.js";
import { scaleFields } from "./augment_form.js";
import { isUnfinished, progressOf } from "./jobs.js";
import { snapshotSelect } from "./snapshots.js";

const DEVIATIONS = 1.96; // of a 95% interval

export async function estimatesView(state, signal) {
  const choices = await gridModels(signal);
  const listed = [...choices];
  const [chosen, { version, card } = {}] =
    listed.find(([key, each]) => [key, each.version].includes(state.model)) ??
    (state.model ? [] : (listed.find(([, each]) => each.card.encoder) ?? listed[0]));
  if (!chosen) return notice("warn", `There is no model of a grid called ${state.model}.`);
  const models = select(optionsOf(choices), chosen);
  models.onchange = () => go(link("estimates", { model: models.value }));
  const picker = field("Model", models);
  if (state.job) return panel("Augmentation", following(state.job, signal));
  if (!card.encoder) return panel("Estimates", augmentForm(picker, chosen, version, card));
  const results = stack();
  const asking = await windowForm(picker, version, card, results, signal);
  return stack(panel("Measured window", asking), results);
}

function augmentForm(picker, chosen, version, card) {
  const [name, ranges] = [nameInput(), scaleFields()];
  const start = async () => {
    const subject = card.isGrid ? { model: name.value, grid: card.grid } : { model: version };
    const { id } = await post("v1/jobs", { kind: "augment", ...subject, scale: ranges.scale() });
    return link("estimates", { model: chosen, job: id });
  };
  return form(
    "Augment",
    start,
    [picker, card.isGrid && field("Name of the new model", name)],
    ranges.node,
    quiet(
      card.isGrid ? "Estimates need a model with an encoder." : `${version} has no encoder yet.`,
      " Augmentation makes one from simulated runs with other inertias, droops and gains. It takes about a minute, and leaves the units as they are.",
    ),
  );
}

function following(id, signal) {
  const node = stack();
  const step = async () => {
    const job = await get(path`v1/jobs/${id}`, signal);
    if (job.status === "succeeded") go(link("estimates", { model: job.result.model }));
    else if (isUnfinished(job)) await refresh(node, progressOf(job));
    else {
      const details = h("a", { href: link("jobs", { id }) }, "See its log");
      fill(node, notice("bad", `The augmentation is ${job.status}. `, details));
    }
    return !isUnfinished(job);
  };
  load(node, signal, async () => (await pollJob(signal, step), [...node.childNodes]));
  return node;
}

async function windowForm(picker, version, card, results, signal) {
  const [model, names, snapshot] = await Promise.all([
    get(path`v1/models/${version.split("@")[0]}`, signal),
    namesIn(card.grid, signal),
    snapshotSelect(card.grid, "", signal).catch(() => select([["", "The grid's own"]])),
  ]);
  const inputs = {
    file: fileInput(".csv,.tsv,.txt,.cff,.zip,.json"),
    events: fileInput(".json", false),
    columns: fileInput(".json", false),
    snapshot,
    refine: checkbox(true),
    accept_assumed: checkbox(),
  };
  const estimate = async () => {
    const body = formData(inputs);
    body.append("model", version);
    body.append("curves", true);
    fill(results);
    fill(results, report(await post("v1/estimates/file", body, signal), model, names));
  };
  const above = h(
    "div",
    { class: "row" },
    field("Window file", inputs.file),
    field("Events file (optional)", inputs.events),
    field("Column map (optional)", inputs.columns),
  );
  return form(
    { label: "Estimate", above },
    estimate,
    [
      picker,
      field("Snapshot", snapshot),
      check("Refine", inputs.refine),
      card.dynamics_assumed && check("Accept assumed dynamics", inputs.accept_assumed),
    ],
    quiet(
      "From 2 to 60 s around a disturbance, in CSV or COMTRADE: the voltages of all buses or of the sources' buses, with the events; or units' terminals with their power.",
    ),
  );
}

function report(reply, { parameter_labels }, names) {
  const { trust, notes, model_parameters, curves } = reply;
  const [buses, figure] = [Object.keys(model_parameters), stack()];
  const keys = [...new Set(Object.values(model_parameters).flatMap(Object.keys))];
  const show = (bus) => fill(figure, powerChart(`Unit at bus ${names.bus(bus)}`, curves[bus]));
  const first = buses.find((bus) => bus in reply.parameters) ?? buses[0];
  const columns = [
    ["Bus", (bus) => handle(names.bus(bus)), "unbroken"],
    ...keys.map((key) => [parameter_labels[key] ?? key, (bus) => compared(reply, bus, key)]),
  ];
  const units = table("Estimated parameters", columns, buses, {
    onPick: show,
    isCurrent: (bus) => bus === first,
    kind: "tall dense",
  });
  if (first) show(first);
  return [
    trust.level === "outside" &&
      notice(
        "warn",
        h("strong", {}, "Outside of what the model was validated on."),
        list(trust.reasons.map((reason) => plain(reason))),
      ),
    h(
      "div",
      { class: "split even" },
      panel(
        "Parameters",
        units,
        quiet("Each estimate has its 95% interval, and below it the model's own value."),
        Object.keys(reply.parameters).length > 0 && storeForm(reply),
      ),
      panel("Measured and modelled power", figure, list(notes.map((note) => plain(note)))),
    ),
  ];
}

function compared({ parameters, uncertainty, model_parameters }, bus, key) {
  const [own, value] = [model_parameters[bus][key], parameters[bus]?.[key]];
  if (own === undefined) return NONE;
  const found =
    value === undefined
      ? "not shown"
      : h("strong", {}, `${rounded(value)} ± ${rounded(DEVIATIONS * uncertainty[bus][key], 2)}`);
  const change = value && ` (${value < own ? "−" : "+"}${percent(Math.abs(value / own - 1))})`;
  return [found, h("div", { class: "quiet" }, `was ${rounded(own)}`, change)];
}

function powerChart(title, curves) {
  if (!curves) return quiet(`${title} hardly moves in this window.`);
  const { time_s, measured_mw, before_mw, after_mw } = curves;
  const of = (words, values) => {
    const squares = values.map((value, k) => (value - measured_mw[k]) ** 2);
    const error_mw = Math.sqrt(squares.reduce((a, b) => a + b) / squares.length);
    return chart({
      title: `${words}: off by ${rounded(error_mw, 2)} MW RMS`,
      xLabel: "Time (s)",
      yLabel: "Power (MW)",
      x: time_s,
      lines: [
        { values: measured_mw, style: "accent", label: "measured" },
        { values, style: "second", label: "model" },
      ],
    });
  };
  return [h("h3", {}, title), of("Before", before_mw), of("After", after_mw)];
}

function storeForm({ model, parameters, uncertainty, trust }) {
  const [name, number] = model.split("@");
  const store = async () => {
    if (trust.level === "outside" && !confirm("This estimate is outside. Store it anyway?")) return;
    const url = path`v1/models/${name}/versions/${number}/estimates`;
    const stored = await post(url, { parameters, uncertainty });
    return notice(
      "good",
      `Stored as ${stored.model}, which is not in production. `,
      h("a", { href: link("what-if", { model: stored.model }) }, "Try a disturbance on it"),
    );
  };
  return form({ label: "Store as a new version", primary: false }, store, []);
}
