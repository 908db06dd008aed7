// An upload of recorded runs, for a dataset or for a comparison.

import { post } from "../api.js";
import { h, more, quiet, row, stack } from "../parts/dom.js";
import { textOf } from "../parts/files.js";
import { action, field, fileInput, formData, jsonOf, number, select } from "../parts/forms.js";
import { rowFields } from "../parts/lists.js";

const [NOT_FOUND, LONGEST_MAP] = [404, 2 ** 24];
const SIGNALS = [
  ["vm_pu", "Voltage (pu)"],
  ["vm_kv", "Voltage (kV, line to line)"],
  ["va_degree", "Angle (°)"],
  ["va_rad", "Angle (rad)"],
  ["p_mw", "Source's power (MW)"],
  ["q_mvar", "Source's power (Mvar)"],
  ["time_s", "Time (s)"],
  ["", "Nothing: ignore it"],
];
const [text, typed] = [() => h("input"), (input) => input.value.trim()];
const COLUMNS = {
  title: "Columns whose titles are not understood",
  noun: "column",
  hint: 'For many, give a column map such as {"NORTH-PM1": "vm_kv_3"}.',
  columns: [
    ["title", "Title", text, typed],
    ["signal", "Holds", () => select(SIGNALS), typed],
    ["bus", "At bus", () => h("input", { class: "figure" }), typed],
  ],
};

/** Gives the `field` for the file, what goes `below` it, and the request's `body(inputs)`. */
export function runsFields(fileLabel) {
  const [file, events, map] = [fileInput(), fileInput(".json", false), fileInput(".json", false)];
  const [tolerance_pu, columns] = [
    number(undefined, { min: 0, placeholder: "auto" }),
    rowFields(COLUMNS),
  ];
  const title = h("span");
  const options = more(
    title,
    row(
      field("Events file", events),
      field("Column map", map),
      field("Tolerance (pu)", tolerance_pu),
    ),
    columns.node,
    quiet(
      'An events file replaces the upload\'s own. In either, a run that starts at a stored snapshot names it: {"run_01.csv": {"snapshot": "peak", "events": […]}}. The tolerance is the voltage error to accept beyond noise.',
    ),
  );
  options.oninput = () => {
    const set = [
      events.value && "an events file",
      (map.value || columns.values().length > 0) && "mapped columns",
      tolerance_pu.value && `a tolerance of ${tolerance_pu.value} pu`,
    ].filter(Boolean);
    title.textContent = set.length ? `Options: ${set.join(", ")}` : "Options";
  };
  options.oninput();

  async function body(inputs = {}) {
    const whole = formData({ ...inputs, tolerance_pu, events, columns: map, file });
    const own = columns.values().map(({ title, signal, bus }) => {
      const isOfBus = signal && signal !== "time_s";
      if (!title || (isOfBus && !bus)) throw new Error("Each column needs its title and its bus.");
      return [title, isOfBus ? `${signal}_${bus}` : signal || null];
    });
    if (own.length) {
      const given = map.value
        ? jsonOf(await textOf(map.files[0], LONGEST_MAP), "The column map")
        : {};
      whole.set("columns", JSON.stringify({ ...given, ...Object.fromEntries(own) }));
    }
    return whole;
  }
  const hint = quiet(
    "A zip of CSV or COMTRADE files, one for each run, with their events.json; or an npz.",
  );
  return { field: field(fileLabel, file), below: [hint, options], body };
}

/**
 * Gives `next(reply)`. If only some runs fail their checks, the refusal offers to store the others,
 * from the copy of the file that the server holds.
 */
export async function storeRuns(url, body, next) {
  const without = (name, more) => {
    const other = new FormData();
    for (const [key, value] of [...body, ...Object.entries({ leave_out_failed: true, ...more })])
      if (key !== name) other.append(key, value);
    return other;
  };
  try {
    return next(await post(url, body));
  } catch (refusal) {
    if (!refusal.detail?.includes("leave_out_failed=true")) throw refusal;
    const [, held] = refusal.detail.match(/held=(\w+) in place of the file\.$/) ?? [];
    const leaveOut = async () => {
      try {
        if (held) return next(await post(url, without("file", { held })));
      } catch (error) {
        if (error.status !== NOT_FOUND) throw error;
      }
      return next(await post(url, without()));
    };
    const outcome = stack();
    refusal.remedy = stack(
      h("div", {}, action("Leave out the failed runs", outcome, leaveOut)),
      outcome,
    );
    throw refusal;
  }
}
