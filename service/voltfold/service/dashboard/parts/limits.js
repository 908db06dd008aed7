// The limits that a verdict is judged by, as fields. None governs out of sight.

import { h, quiet, row, stack } from "./dom.js";
import { button, check, checkbox, field, number, numberIn } from "./forms.js";
import { rowFields } from "./lists.js";
import { fieldWords } from "./messages.js";
import { FIGURES, limitWords } from "./words.js";

const DEFAULTS = {
  vm_min_pu: 0.8,
  vm_max_pu: 1.2,
  recovery_s: 2,
  frequency_min_hz: "1 below",
  frequency_max_hz: "1 above",
  rocof_hz_per_s: 2,
};
const OF_THE_ENVELOPE = "envelope_margin_pu"; // its limit is 0 whenever there is an envelope

const limitInput = (value) =>
  h("input", {
    class: "figure",
    value: value === null ? "off" : value,
    pattern: String.raw`\s*([Oo][Ff][Ff]|[+\-]?(\d+[.,]?\d*|[.,]\d+)([Ee][+\-]?\d+)?)\s*`,
    title: "A number, or “off”",
  });

/** What is no number goes as it is, to be refused: NaN would be sent as null, which is “off”. */
function limitIn(input) {
  const text = input.value.trim();
  const value = Number(text.replace(",", "."));
  if (!text) return undefined;
  return text.toLowerCase() === "off" ? null : Number.isFinite(value) ? value : text;
}

const positive = (value) => number(value, { min: 0 });
const LISTS = {
  recovery_envelope: {
    title: "Recovery envelope",
    noun: "point",
    hint: "Every voltage must stay above the lines between these points. Time counts from a fault's clearing.",
    columns: [
      ["after_s", "After (s)", positive, numberIn],
      ["vm_pu", "At least (pu)", positive, numberIn],
    ],
  },
  voltage_levels: {
    title: "Limits by voltage level",
    noun: "level",
    hint: "Other voltage limits for the buses in a range of base voltages. A blank one stays as above.",
    columns: [
      ["min_kv", "From (kV)", positive, numberIn],
      ["max_kv", "To (kV)", positive, numberIn],
      ["vm_min_pu", "Lowest (pu)", limitInput, limitIn],
      ["vm_max_pu", "Highest (pu)", limitInput, limitIn],
    ],
  },
};
const HIGHEST_KV = 1e4; // of a level that has no upper end

function levelWords({ min_kv, max_kv, ...own }) {
  const range =
    (max_kv ?? HIGHEST_KV) < HIGHEST_KV
      ? `${min_kv === max_kv ? "" : `${min_kv ?? 0} to `}${max_kv} kV`
      : `${min_kv ?? 0} kV and above`;
  return `at ${range} ${limitsInWords(own).join(" and ")}`;
}

/** Of a request's limits and measures, or of those that applied. */
export const limitsInWords = (limits) =>
  Object.entries(limits).flatMap(([name, value]) => {
    if (value === undefined || name === OF_THE_ENVELOPE) return [];
    if (name === "voltage_levels") return value?.map(levelWords) ?? [];
    if (name !== "recovery_envelope")
      return `${fieldWords(name)} ${value === null ? "off" : limitWords(name, value)}`;
    const points = value?.map(({ vm_pu = "?", after_s = "?" }) => `${vm_pu} pu at ${after_s} s`);
    return points?.length ? `envelope ${points.join(" → ")}` : [];
  });

/** The part of a study's request that these fields stand for. */
export const criteriaOf = ({ limits, default_limits, measures }) => ({
  limits,
  default_limits: default_limits === false ? false : undefined,
  measures,
});

export function limitFields(given, onChange = () => {}) {
  const inputs = Object.keys(FIGURES)
    .filter((name) => name !== OF_THE_ENVELOPE)
    .map((name) => [name, limitInput(given.limits?.[name])]);
  const lists = Object.entries(LISTS).map(([name, kind]) => [
    name,
    rowFields(kind, given.limits?.[name]),
  ]);
  const [defaults, summary] = [checkbox(given.default_limits ?? true), h("summary")];
  let measures = given.measures; // the metrics' windows and bands, which have no field

  function criteria() {
    const limits = [
      ...inputs.map(([name, input]) => [name, limitIn(input)]),
      ...lists.map(([name, { values }]) => [name, values().length ? values() : undefined]),
    ].filter(([, value]) => value !== undefined);
    return criteriaOf({
      limits: limits.length ? Object.fromEntries(limits) : undefined,
      default_limits: defaults.checked,
      measures,
    });
  }

  function describe() {
    const set = [
      ...limitsInWords({ ...criteria().limits, ...measures }),
      ...(defaults.checked ? [] : ["no defaults"]),
    ];
    summary.textContent = set.length ? `Limits: ${set.join(", ")}` : "Limits";
    for (const [name, input] of inputs)
      input.placeholder = (defaults.checked && DEFAULTS[name]) || "off";
    return set.length > 0;
  }

  /** With `keepTyped`, only what came with `given` goes. */
  function reset({ keepTyped = false } = {}) {
    measures = undefined;
    for (const [, input] of inputs)
      if (!keepTyped || input.value === input.defaultValue) input.value = input.defaultValue = "";
    for (const [, list] of lists) list.reset({ keepTyped });
    if (!keepTyped || !defaults.defaultChecked) defaults.checked = defaults.defaultChecked = true;
    describe();
  }

  const labelled = inputs.map(([name, input]) => {
    const { short, sign, unit } = FIGURES[name];
    return field(`${short} ${sign > 0 ? "≤" : "≥"} (${unit})`, input);
  });
  const resetButton = button("Reset limits", () => {
    reset();
    onChange();
  });
  const node = h(
    "details",
    { open: describe(), oninput: describe, onchange: () => onChange() },
    summary,
    stack(
      row(labelled),
      h(
        "div",
        { class: "sides" },
        lists.map(([, list]) => list.node),
      ),
      h(
        "div",
        { class: "row middle" },
        check("Default limits", defaults),
        resetButton,
        h(
          "div",
          { class: "grow" },
          quiet(
            "Type “off” to drop one default. Loading is of a branch's rating at the end of the run, and Mode is the damping of the weakest mode after the events. Islanding, lost load and a pole slip are always insecure.",
          ),
        ),
      ),
    ),
  );
  return { node, criteria, reset };
}
