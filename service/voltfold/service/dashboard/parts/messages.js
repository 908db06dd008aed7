// The server's messages name its fields and routes. These are the same in the page's own words.

import { FIGURES } from "./words.js";

/** Each as the page labels it. */
const FIELDS = {
  ...Object.fromEntries(Object.entries(FIGURES).map(([name, { short }]) => [name, short])),
  t_end_s: "Run for",
  time_s: "Times",
  at_s: "time",
  clear_s: "clearing time",
  duration_s: "duration",
  dp_mw: "MW",
  p_mw: "MW",
  dq_mvar: "Mvar",
  q_mvar: "Mvar",
  vm_pu: "voltage",
  x_pu: "reactance",
  r_pu: "resistance",
  contingencies: "Scenarios",
  monte_carlo: "Monte Carlo",
  count: "Draws",
  perturbation: "Start size",
  load_step_mw: "Load step",
  accept_assumed: "Accept assumed dynamics",
  simulate_unsure: "Simulate the unsure",
  critical_clearing: "Find critical clearing times",
  contingency_list: "Contingency file",
  not_simulated: "Not simulated",
  recovery_envelope: "Recovery envelope",
  after_s: "After",
  voltage_levels: "Limits by voltage level",
  min_kv: "From (kV)",
  max_kv: "To (kV)",
  transfer: "Transfer limit",
  from: "units that raise their output",
  to: "units that lower it",
  max_mw: "Try up to",
  snapshots: "Snapshots to study",
  scale: "Ranges",
  inertia_s: "inertia",
  droop_pu: "droop",
  avr_gain: "regulator gain",
  start_from: "Start from the present version",
  dispatch: "Operating point",
  load_scale: "All loads",
  loads: "load at",
  sources: "unit",
  branches_out: "branches out of service",
  branches_in: "branches in service",
  sources_out: "units out of service",
  frequency_hz: "Frequency",
  load_model: "Load model",
  load_break_pu: "Load break",
  tolerance_pu: "Tolerance",
  columns: "Column map",
  dyr: "DYR file",
  dataset: "Recordings",
  horizon_s: "Horizon",
  timezone: "Time zone",
  from_version: "Roll back",
  to_version: "Roll back",
};
const ENTRIES = new Map([
  ["recovery_envelope", "envelope's point"],
  ["voltage_levels", "voltage level"],
]);
const UNNAMED = ["id", "body", "job", "Authorization"];
const ROUTE = String.raw`(?:(?:GET|POST|PUT|DELETE) )?/v1/\S*[^\s.,;]`;

const PHRASES = [
  [`cancel it first, with ${ROUTE}`, "cancel it first"],
  [`add the runs to it with ${ROUTE}`, "open it and press “Add runs”"],
  [`pick a version with ${ROUTE}`, "promote one instead"],
  [`move that alias, or remove it with ${ROUTE}`, "promote another, or delete the whole model"],
  [`[;,] [^.;,]*${ROUTE}[^.;]*`, ""], // any other advice to call a route
  ["; see (its )?(bus_rows|bus_kinds|branches)", ""],
  ["An augment job, or `voltfold augment`, gives it one", "Augment it first"],
  [
    "list the events on the clock of time_s, name the snapshot, and send admittance [^.]*",
    "add the events file, and pick the snapshot",
  ],
  [" To store the runs that pass, repeat the request with leave_out_failed=true[^.]*\\.", ""],
  ["Set it to null", "Type “off” there"],
  ['is also in "from"', "is in both groups"],
  ["name some, or leave it out", "tick some"],
  ["raise t_end_s", "lengthen “Run for”"],
  ["set accept_assumed", "tick “Accept assumed dynamics”"],
  ["in the grid's dynamics", "in a DYR file"],
  ["dynamics\\.ratings_mva states", "the file states"],
  ["the card's stated_errors", "the model's card"],
  ["set the production alias yourself", "promote it under Models"],
  ["set an alias to start", "promote a version to start"],
  [" \\(--[a-z-]+ on the command line\\)", ""],
  ['"contingencies": "faults"', "“Branch faults”"],
  ['share the difference by "balance": "shared"', "tick “All units share the difference”"],
  ["Put that in sources_out too", "Take the units there out too"],
  ["Leave out p_mw and q_mvar at", "Leave the output unset at"],
  ["and roll out, and gets no model's files", "and ask what-if"],
  ["the VOLTFOLD_ADMIN_KEY", "the admin key (“Change key”)"],
].map(([pattern, words]) => [new RegExp(pattern, "g"), words]);

const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const labelOf = (name) => (Object.hasOwn(FIELDS, name) ? FIELDS[name] : undefined);

/** Of such as `scenarios[2].events[0].at_s`. Events count from 1, and scenarios as in a study. */
export function fieldWords(field) {
  const words = (part) => {
    const [, name, index] = part.match(/^(.*?)(?:\[(\d+)\])?$/);
    if (index === undefined) return labelOf(name) ?? name.replaceAll("_", " ");
    const noun = ENTRIES.get(name) ?? name.replace(/s$/, "");
    return `${noun} ${Number(index) + (name !== "scenarios")}`;
  };
  const parts = field.split(".").filter((part) => !UNNAMED.includes(part));
  const isId = (k) => ["loads", "sources"].includes(parts[k - 1]);
  const text = parts.map((part, k) => (isId(k) ? " " : k ? ", " : "") + words(part)).join("");
  return Object.hasOwn(FIGURES, parts[0]) ? text : capital(text);
}

/** Of a refusal, a reason or a line of a report. With `oneScenario`, that one needs no number. */
export function plain(text, { oneScenario = false } = {}) {
  let [, field = "", said] = text.match(/^(?:([a-z]\S*|Authorization): )?(.*)$/s);
  for (const [pattern, words] of PHRASES) said = said.replace(pattern, words);
  // What touches a quote or a path is a user's own name.
  said = said.replace(/(?<![\w'"./@-])[a-z]+(_[a-z]+)+(?![\w'"@-]|\.\w)/g, (name) =>
    labelOf(name) ? `“${labelOf(name)}”` : name,
  );
  const label = fieldWords(oneScenario ? field.replace(/^scenarios\[0\]\.?/, "") : field);
  return label ? `${label}: ${said}` : field ? capital(said) : said;
}
