// Grids, snapshots and recordings: what is stored, uploads, and what an import merged, dropped or assumed.

import { link } from "../address.js";
import { get, path, post } from "../api.js";
import { allModels, gridReference, namesIn } from "../parts/catalog.js";
import { deleteButton, unreadables } from "../parts/deleting.js";
import {
  bar,
  empty,
  facts,
  h,
  list,
  load,
  notice,
  panel,
  quiet,
  stack,
  table,
} from "../parts/dom.js";
import {
  check,
  checkbox,
  field,
  fileInput,
  form,
  formData,
  nameInput,
  number,
  select,
} from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { count, eventWords, fixed, tiny } from "../parts/words.js";
import { snapshotReport, snapshotUrl, snapshotsPanel } from "./snapshots.js";

const MOST_RUNS = 200;
const RUNS_HINT =
  "A zip of CSV or COMTRADE files, one for each run, with their events.json; or an npz.";
const LOAD_MODELS = [["", "as in the file"], "impedance", "current", "power"];

const gridUrl = (name) => path`v1/grids/${name}`;
const datasetUrl = (name) => path`v1/datasets/${name}`;

export async function dataView(state, signal) {
  const [gridList, datasetList] = await Promise.all([
    get("v1/grids", signal),
    get("v1/datasets", signal),
  ]);
  const [{ grids }, { datasets }] = [gridList, datasetList];
  const links = (kind, entries) =>
    h(
      "div",
      { class: "row" },
      entries.map(({ name }) => h("a", { href: link("data", { [kind]: name }) }, name)),
    );
  const report = stack();
  load(report, signal, async () => {
    if (state.dataset) {
      const dataset = await get(datasetUrl(state.dataset), signal);
      return datasetReport(dataset, await namesIn(dataset.grid, signal));
    }
    if (state.grid)
      return Promise.all([
        gridOrSnapshot(state, signal),
        snapshotsPanel(state.grid, state.snapshot, signal),
      ]);
    return panel(
      "Import report",
      empty("Choose or upload a grid or recordings to see what was read."),
    );
  });
  return h(
    "div",
    { class: "split even" },
    stack(
      panel(
        "Grids",
        unreadables(gridList.unreadable, gridUrl),
        links("grid", grids),
        h("h3", {}, "Upload a grid"),
        gridForm(),
      ),
      panel(
        "Recordings",
        unreadables(datasetList.unreadable, datasetUrl),
        datasets.length ? links("dataset", datasets) : quiet("None yet."),
        h("h3", {}, "Upload recordings"),
        datasetForm(grids, state.grid),
      ),
    ),
    report,
  );
}

async function gridOrSnapshot({ grid, snapshot }, signal) {
  const [whole, { models }] = await Promise.all([
    get(snapshot ? snapshotUrl(grid, snapshot) : gridUrl(grid), signal),
    allModels(signal),
  ]);
  const own = models.filter(({ cards }) => Object.values(cards).some((card) => card.grid === grid));
  const serving = own.find(({ cards, aliases }) => cards[aliases.production]?.grid === grid);
  return snapshot ? snapshotReport(whole, serving?.name) : gridReport(whole, own);
}

function uploadForm(label, route, kind, inputs, hint) {
  const upload = async () => {
    const named = Object.entries(inputs).map(([name, [, input]]) => [name, input]);
    return link("data", { [kind]: (await post(route, formData(Object.fromEntries(named)))).name });
  };
  return form(
    label,
    upload,
    Object.values(inputs).map(([words, input]) =>
      (input.type === "checkbox" ? check : field)(words, input),
    ),
    quiet(hint),
  );
}

const runsInputs = (fileLabel) => ({
  tolerance_pu: ["Tolerance (pu)", number(undefined, { min: 0, placeholder: "auto" })],
  leave_out_failed: ["Leave out failed runs", checkbox()],
  columns: ["Column map (JSON, optional)", fileInput(".json", false)],
  file: [fileLabel, fileInput()],
});

function gridForm() {
  const inputs = {
    name: ["Grid name", nameInput()],
    frequency_hz: ["Frequency (Hz)", number(undefined, { min: 1, placeholder: "file's" })],
    load_model: ["Load model", select(LOAD_MODELS, "")],
    load_break_pu: ["Load break (pu)", number(undefined, { min: 0, placeholder: 0.7 })],
    file: ["Grid file", fileInput(".raw,.m,.json")],
    dyr: ["DYR file", fileInput(".dyr", false)],
  };
  return uploadForm(
    "Upload grid",
    "v1/grids",
    "grid",
    inputs,
    "A PSS/E case (.raw) with its dynamic data (.dyr), a MATPOWER case (.m) or a pandapower net (.json). A MATPOWER case states no frequency: give it, or the grid takes no recordings. The load model is how loads follow the voltage in a transient. Below the load break, they act as impedances; 0 turns that off.",
  );
}

function datasetForm(grids, chosen) {
  const inputs = {
    name: ["Dataset name", nameInput()],
    grid: [
      "Recorded on",
      select(
        grids.map(({ name }) => name),
        chosen,
      ),
    ],
    ...runsInputs("Recordings file"),
  };
  return uploadForm("Upload recordings", "v1/datasets", "dataset", inputs, RUNS_HINT);
}

const reportList = (lines) => [
  h("h3", {}, "Import report"),
  list(lines.map((line) => plain(line))) || quiet("Nothing was merged, dropped or assumed."),
];

const unitWords = (units) =>
  [...Map.groupBy(units, (unit) => unit.type)]
    .map(([type, each]) => `${count(each.length)} ${type.replaceAll("_", " ")}`)
    .join(", ");

function gridReport(grid, models) {
  const load_mw = grid.loads.reduce((sum, each) => sum + each.p_mw, 0);
  return panel(
    `Grid ${grid.name}`,
    grid.dynamics_assumed &&
      notice(
        "warn",
        "Some units' dynamics are assumed. State them in a DYR file, or let a model learn them from recordings.",
      ),
    grid.frequency_assumed &&
      notice(
        "warn",
        `The ${grid.frequency_hz} Hz is a guess. To add recordings, upload the grid again with its frequency.`,
      ),
    facts([
      ["Buses", count(grid.bus_ids.length)],
      ["Branches", count(grid.branches.length)],
      ["Sources", count(grid.sources.length)],
      ["Units", unitWords(grid.units)],
      ["Load", `${fixed(load_mw, 1)} MW`],
      ["Base", `${grid.base_mva} MVA at ${grid.frequency_hz} Hz`],
      [
        "Models",
        models.length > 0 &&
          bar(models.map(({ name }) => h("a", { href: link("models", { name }) }, name))),
      ],
    ]),
    bar(
      h("a", { href: link("screening", { grid: grid.name }) }, "Screen this grid"),
      h(
        "a",
        { href: link("what-if", { model: gridReference(grid.name) }) },
        "Try a disturbance on it",
      ),
      h("a", { href: link("models", { grid: grid.name }) }, "Train a model of this grid"),
    ),
    reportList(grid.report),
    deleteButton("Delete grid", `the grid ${grid.name}, with its snapshots`, gridUrl(grid.name)),
  );
}

function datasetReport({ name, grid, runs, noise_pu, report }, names) {
  const columns = [
    ["Run", (run) => run.name],
    ["Frames", (run) => count(run.frames), "number"],
    ["Length (s)", (run) => fixed(run.duration_s, 2), "number"],
    ["Events", (run) => run.events.map((event) => eventWords(event, names)).join("; ")],
  ];
  return panel(
    `Recordings ${name}`,
    facts([
      ["Grid", grid],
      ["Runs", count(runs.length)],
      ["Noise", `${tiny(noise_pu)} pu`],
    ]),
    reportList(report),
    h("a", { href: link("models", { dataset: name }) }, "Train a model on these recordings"),
    table("Runs", columns, runs.slice(0, MOST_RUNS)),
    runs.length > MOST_RUNS && quiet(`These are the first ${MOST_RUNS}.`),
    uploadForm(
      "Add runs",
      `${datasetUrl(name)}/runs`,
      "dataset",
      runsInputs("More runs"),
      RUNS_HINT,
    ),
    deleteButton("Delete recordings", `the recordings ${name}`, datasetUrl(name)),
  );
}
