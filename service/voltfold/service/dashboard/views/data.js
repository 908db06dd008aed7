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
import { field, fileInput, form, formData, nameInput, number, select } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { count, eventWords, fixed, tiny } from "../parts/words.js";
import { runsFields, storeRuns } from "./runs_upload.js";
import { snapshotReport, snapshotUrl, snapshotsPanel } from "./snapshots.js";

const MOST_RUNS = 200;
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

function gridForm() {
  const inputs = {
    name: ["Grid name", nameInput()],
    frequency_hz: ["Frequency (Hz)", number(undefined, { min: 1, placeholder: "file's" })],
    load_model: ["Load model", select(LOAD_MODELS, "")],
    load_break_pu: ["Load break (pu)", number(undefined, { min: 0, placeholder: 0.7 })],
    file: ["Grid file", fileInput(".raw,.m,.json")],
    dyr: ["DYR file", fileInput(".dyr", false)],
  };
  const named = Object.entries(inputs).map(([name, [, input]]) => [name, input]);
  const upload = async () =>
    link("data", { grid: (await post("v1/grids", formData(Object.fromEntries(named)))).name });
  return form(
    "Upload grid",
    upload,
    Object.values(inputs).map(([words, input]) => field(words, input)),
    quiet(
      "A PSS/E case (.raw) with its dynamic data (.dyr), a MATPOWER case (.m) or a pandapower net (.json). A MATPOWER case states no frequency: give it, or the grid takes no recordings. The load model is how loads follow the voltage in a transient. Below the load break, they act as impedances; 0 turns that off.",
    ),
  );
}

/** `inputs` are the request's other fields, and `fields` shows them. */
function runsForm(label, url, fileLabel, inputs, fields) {
  const runs = runsFields(fileLabel);
  const upload = async () =>
    storeRuns(url, await runs.body(inputs), ({ name }) => link("data", { dataset: name }));
  return form(label, upload, [fields, runs.field], runs.below);
}

function datasetForm(grids, chosen) {
  const [name, grid] = [
    nameInput(),
    select(
      grids.map((each) => each.name),
      chosen,
    ),
  ];
  const fields = [field("Dataset name", name), field("Recorded on", grid)];
  return runsForm("Upload recordings", "v1/datasets", "Recordings file", { name, grid }, fields);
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
    ["Run", (run) => run.name, "unbroken"],
    ...(runs.some((run) => run.snapshot)
      ? [["Starts at", (run) => run.snapshot ?? "the grid's own"]]
      : []),
    ["Frames", (run) => count(run.frames), "number"],
    ["Length (s)", (run) => fixed(run.duration_s, 2), "number"],
    ["Events", (run) => run.events.map((event) => h("p", {}, eventWords(event, names)))],
  ];
  return panel(
    `Recordings ${name}`,
    facts([
      ["Grid", grid],
      ["Runs", count(runs.length)],
      [
        "Measured terminals",
        [...new Set(runs.flatMap((run) => run.terminals))].map(names.bus).join(", "),
      ],
      ["Noise", `${tiny(noise_pu)} pu`],
    ]),
    reportList(report),
    h("a", { href: link("models", { dataset: name }) }, "Train a model on these recordings"),
    table("Runs", columns, runs.slice(0, MOST_RUNS), { kind: "tall" }),
    runs.length > MOST_RUNS && quiet(`These are the first ${MOST_RUNS}.`),
    runsForm("Add runs", `${datasetUrl(name)}/runs`, "More runs"),
    deleteButton("Delete recordings", `the recordings ${name}`, datasetUrl(name)),
  );
}
