// The request for a study.

import { go } from "../address.js";
import { post } from "../api.js";
import {
  cardOf,
  hasMachines,
  hasSimulator,
  optionsOf,
  pick,
  referenceOf,
  usualEnd,
} from "../parts/catalog.js";
import { h, more, quiet, row } from "../parts/dom.js";
import { check, checkbox, field, form, jsonIn, number, numberIn, select } from "../parts/forms.js";
import { FIGURES } from "../parts/words.js";

const SETS = [
  ["n-1", "N-1 outages"],
  ["n-2", "N-2 outages"],
  ["faults", "Branch faults"],
  ["monte_carlo", "Monte Carlo"],
  ["scenarios", "Own list"],
];
const EXAMPLE = [
  { name: "Branch 1 trips", events: [{ type: "trip_branch", at_s: 0, branch: "1" }] },
];

/** Filled in from an earlier request, whose settings that the form does not show are kept. */
export function studyForm(choices, last) {
  const lastSet = last.monte_carlo
    ? "monte_carlo"
    : last.scenarios
      ? "scenarios"
      : last.contingencies;
  const [model, set] = [
    select(optionsOf(choices), pick(choices, referenceOf(last)) ?? pick(choices)),
    select(SETS, lastSet),
  ];
  const end = number(last.t_end_s, { min: 0.01, max: 120 });
  const [simulate, clearing] = [checkbox(last.simulate_unsure), checkbox(last.critical_clearing)];
  const [defaults, accept] = [checkbox(last.default_limits ?? true), checkbox(last.accept_assumed)];
  const lasting = number(1000 * (last.fault?.duration_s ?? 0.1), { min: 1, required: true });
  const drawing = last.monte_carlo ?? { count: 1000, perturbation: 1 };
  const draws = {
    count: ["Draws", number(drawing.count, { min: 1, step: 1 })],
    seed: ["Seed", number(drawing.seed ?? 0, { min: 0, step: 1 })],
    perturbation: ["Start size", number(drawing.perturbation, { min: 0 })],
    load_step_mw: ["Load step (MW)", number(drawing.load_step_mw, { min: 0 })],
  };
  const own = h(
    "textarea",
    { rows: 4, spellcheck: "false" },
    JSON.stringify(last.scenarios ?? EXAMPLE),
  );
  const limits = Object.fromEntries(
    Object.entries(FIGURES).map(([name, { short, unit, sign }]) => [
      name,
      [`${short} ${sign > 0 ? "≤" : "≥"} (${unit})`, number(last.limits?.[name])],
    ]),
  );
  const fieldsOf = (inputs) => Object.values(inputs).map(([label, input]) => field(label, input));
  const valuesOf = (inputs) =>
    Object.fromEntries(Object.entries(inputs).map(([name, [, input]]) => [name, numberIn(input)]));

  const [ownField, clearingField] = [
    field("Scenarios, as in a rollout request (JSON)", own),
    check("Find critical clearing times", clearing),
  ];
  const simulateField = check("Simulate the unsure", simulate);
  const acceptField = check("Accept assumed dynamics", accept);
  const only = [
    [["faults"], field("Fault (ms)", lasting)],
    ...fieldsOf(draws).map((node) => [["monte_carlo"], node]),
    [["faults", "scenarios"], clearingField],
  ];

  let setIsChosen = Boolean(lastSet || last.kind);

  function adapt() {
    const { card } = choices.get(model.value);
    if (!setIsChosen) set.value = hasMachines(card) ? "faults" : "n-1";
    for (const [sets, node] of [...only, [["scenarios"], ownField]])
      node.hidden = node.control.disabled = !sets.includes(set.value);
    end.placeholder = usualEnd(card);
    simulateField.hidden = card.isGrid || !hasSimulator(card);
    acceptField.hidden = !card.dynamics_assumed;
    if (card.isGrid && card.dynamics_assumed === undefined)
      cardOf(model.value).then(
        (whole) => Object.assign(card, whole) && adapt(),
        () => {},
      );
  }

  function request() {
    const kept = set.value === lastSet ? last : {};
    const given = valuesOf(limits);
    for (const [name, value] of Object.entries(last.limits ?? {}))
      if (value === null) given[name] ??= null; // switched off, which the form cannot show
    const scenarios = {
      faults: () => ({
        contingencies: "faults",
        fault: { ...kept.fault, duration_s: numberIn(lasting) / 1000 },
      }),
      monte_carlo: () => ({
        contingencies: kept.contingencies,
        fault: kept.fault,
        monte_carlo: { ...kept.monte_carlo, ...valuesOf(draws) },
      }),
      scenarios: () => ({ scenarios: jsonIn(own, "The list") }),
    }[set.value]?.() ?? { contingencies: set.value };
    const { card } = choices.get(model.value);
    return {
      kind: "study",
      ...(card.isGrid ? { grid: card.grid } : { model: model.value }),
      ...scenarios,
      elements: kept.elements,
      measures: last.measures,
      t_end_s: numberIn(end),
      limits: Object.values(given).some((value) => value !== undefined) ? given : undefined,
      default_limits: defaults.checked,
      accept_assumed: accept.checked && !acceptField.hidden,
      critical_clearing: clearing.checked && !clearingField.hidden,
      simulate_unsure: simulate.checked && !simulateField.hidden,
    };
  }

  model.onchange = adapt;
  set.onchange = () => {
    setIsChosen = true;
    adapt();
  };
  adapt();
  return form(
    "Run study",
    async () => go("screening", { job: (await post("v1/jobs", request())).id }),
    [
      field("Model", model),
      field("Scenarios", set),
      field("Run for (s)", end),
      only.map(([, node]) => node),
      simulateField,
      acceptField,
    ],
    ownField,
    more(
      "Limits",
      row(fieldsOf(limits), check("Default limits", defaults)),
      quiet(
        "The defaults are 0.8 to 1.2 pu, recovery within 2 s, 1 Hz either way, and 2 Hz/s. A limit that you give replaces its default, and leaves the others. Islanding, lost load and a pole slip are always insecure.",
      ),
    ),
  );
}
