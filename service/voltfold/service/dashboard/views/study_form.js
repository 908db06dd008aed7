// The request for a study.

import {
  cardOf,
  hasMachines,
  hasSimulator,
  optionsOf,
  pick,
  referenceOf,
  subjectOf,
  usualEnd,
  errorWarning,
} from "../parts/catalog.js";
import { bar, fill, h, notice, row, stack } from "../parts/dom.js";
import {
  button,
  check,
  checkbox,
  field,
  jsonOf,
  number,
  numberIn,
  select,
} from "../parts/forms.js";
import { limitFields } from "../parts/limits.js";
import { fieldWords } from "../parts/messages.js";
import { contingencyFields, snapshotFields, transferFields } from "./study_options.js";

const SETS = [
  ["n-1", "N-1 outages"],
  ["n-2", "N-2 outages"],
  ["faults", "Branch faults"],
  ["file", "Outages in a file"],
  ["file_faults", "Faults in a file"],
  ["monte_carlo", "Monte Carlo"],
  ["scenarios", "Own list"],
];
const [OF_FILES, OF_FAULTS] = [
  ["file", "file_faults"],
  ["faults", "file_faults"],
];
const EXAMPLE = [
  { name: "Branch 1 trips", events: [{ type: "trip_branch", at_s: 0, branch: "1" }] },
];

const isObject = (value) => value?.constructor === Object;

/** The part of `whole` for which `shown` has no key, at any depth. */
function unshown(whole, shown) {
  const rest = Object.entries(whole).map(([key, value]) => {
    if (!(key in shown)) return [key, value];
    return [key, isObject(value) && isObject(shown[key]) ? unshown(value, shown[key]) : undefined];
  });
  const isSet = (value) => value != null && !(isObject(value) && !Object.keys(value).length);
  return Object.fromEntries(rest.filter(([, value]) => isSet(value)));
}

function merged(one, other) {
  const both = Object.keys(one).filter((key) => isObject(one[key]) && isObject(other[key]));
  return {
    ...one,
    ...other,
    ...Object.fromEntries(both.map((key) => [key, merged(one[key], other[key])])),
  };
}

function setOf({ monte_carlo, scenarios, contingency_list, contingencies }) {
  if (monte_carlo || scenarios) return monte_carlo ? "monte_carlo" : "scenarios";
  if (contingency_list) return contingencies === "faults" ? "file_faults" : "file";
  return contingencies;
}

/**
 * Gives the `fields` for a row, what goes `below` them, and the `request()`.
 * They start from `last`: an earlier request, or just a `model` or a `grid`. Its settings that have
 * no field here are listed, and apply until they are dropped or the grid or the scenarios change.
 */
export function studyFields(choices, last, { preferNewest = false } = {}) {
  const lastSet = setOf(last);
  const [model, set] = [
    select(optionsOf(choices), pick(choices, referenceOf(last)) ?? pick(choices)),
    select(SETS, lastSet),
  ];
  const end = number(last.t_end_s, { min: 0.01, max: 120 });
  const [simulate, clearing, accept, modes, modesAfter] = [
    last.simulate_unsure,
    last.critical_clearing,
    last.accept_assumed,
    last.modes,
    last.modes?.after_contingencies,
  ].map((on) => checkbox(Boolean(on)));
  const modeCount = number(last.modes?.count ?? 5, { min: 0, max: 50, step: 1 });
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
  const limits = limitFields(last);
  const [snapshots, transfer] = [snapshotFields(last, preferNewest), transferFields(last)];
  const listed = contingencyFields(last);

  const ownField = field("Scenarios, as in a rollout request (JSON)", own);
  const clearingField = check("Find critical clearing times", clearing);
  const simulateField = check("Simulate the unsure", simulate);
  const acceptField = check("Accept assumed dynamics", accept);
  const modeFields = row(
    field("Modes to list", modeCount),
    check("Also the weakest after each scenario", modesAfter),
  );
  // Fields that only some sets of scenarios have.
  const only = [
    [OF_FAULTS, field("Fault (ms)", lasting)],
    ...Object.values(draws).map(([label, input]) => [["monte_carlo"], field(label, input)]),
  ];
  const [warning, keptList] = [stack(), stack()];
  const chosen = () => choices.get(model.value);
  let setIsChosen = Boolean(lastSet || last.kind);
  let [grid, kept] = [chosen().card.grid, {}];

  function adapt() {
    const { card } = chosen();
    if (card.grid !== grid) {
      [grid, kept] = [card.grid, {}];
      limits.reset({ keepTyped: true });
      listed.drop();
      for (const part of [snapshots, transfer]) part.useGrid(grid);
    }
    if (!setIsChosen) set.value = hasMachines(card) ? "faults" : "n-1";
    for (const [sets, node] of [
      ...only,
      [[...OF_FAULTS, "scenarios"], clearingField],
      [["scenarios"], ownField],
    ])
      node.hidden = node.control.disabled = !sets.includes(set.value);
    listed.use(OF_FILES.includes(set.value));
    modeFields.hidden = modeCount.disabled = !modes.checked;
    end.placeholder = usualEnd(card);
    simulateField.hidden = card.isGrid || !hasSimulator(card);
    acceptField.hidden = !card.dynamics_assumed;
    fill(warning, errorWarning(card));
    listKept();
    if (card.isGrid && card.dynamics_assumed === undefined)
      cardOf(model.value).then(
        (whole) => Object.assign(card, whole) && adapt(),
        () => {},
      );
  }

  function listKept() {
    const words = ([name, value], parent = "") =>
      isObject(value)
        ? Object.entries(value).flatMap((entry) => words(entry, `${parent}${name}.`))
        : [
            `${fieldWords(parent + name)}: ${JSON.stringify(value).replaceAll('"', "").slice(0, 60)}`,
          ];
    const all = Object.entries(kept).flatMap((entry) => words(entry));
    const drop = button("Drop these", () => {
      kept = {};
      listKept();
    });
    const text = h("span", { class: "grow" }, `Also kept from this study. ${all.join("; ")}.`);
    fill(keptList, all.length > 0 && notice("", bar(text, drop)));
  }

  /** What the fields say. A key that is here, even if undefined, is never kept from `last`. */
  function shown() {
    const drawn = Object.entries(draws).map(([name, [, input]]) => [name, numberIn(input)]);
    const faults = { contingencies: "faults", fault: { duration_s: numberIn(lasting) / 1000 } };
    const scenarios = {
      faults: () => faults,
      file: () => ({ contingencies: undefined, contingency_list: undefined }),
      file_faults: () => ({ ...faults, contingency_list: undefined }),
      monte_carlo: () => ({ monte_carlo: Object.fromEntries(drawn) }),
      scenarios: () => ({ scenarios: jsonOf(own.value, "The list") }),
    }[set.value]?.() ?? { contingencies: set.value };
    return {
      kind: "study",
      ...subjectOf(model.value, chosen().card),
      ...snapshots.shown(),
      ...scenarios,
      t_end_s: numberIn(end),
      ...limits.criteria(),
      accept_assumed: accept.checked && !acceptField.hidden,
      critical_clearing: clearing.checked && !clearingField.hidden,
      simulate_unsure: simulate.checked && !simulateField.hidden,
      modes: modes.checked
        ? { count: numberIn(modeCount), after_contingencies: modesAfter.checked }
        : undefined,
      ...transfer.shown(),
      redispatch: undefined, // a row's own button asks for it
    };
  }

  async function request() {
    const whole = merged(kept, shown());
    if (whole.transfer && !(whole.transfer.from.length && whole.transfer.to.length))
      throw new Error("For a transfer limit, tick at least one unit in each group.");
    if (OF_FILES.includes(set.value)) whole.contingency_list = await listed.read();
    return whole;
  }

  model.onchange = modes.onchange = adapt;
  set.onchange = () => {
    [setIsChosen, kept] = [true, {}];
    adapt();
  };
  for (const part of [snapshots, transfer]) part.useGrid(grid);
  adapt();
  if (last.kind) kept = unshown(last, shown());
  listKept();
  return {
    fields: [
      field("Model", model),
      snapshots.field,
      field("Scenarios", set),
      field("Run for (s)", end),
      only.map(([, node]) => node),
    ],
    below: [
      warning,
      snapshots.below,
      listed.below,
      ownField,
      h(
        "div",
        { class: "row checks" },
        clearingField,
        transfer.field,
        check("Find modes", modes),
        simulateField,
        acceptField,
      ),
      transfer.below,
      modeFields,
      keptList,
      limits.node,
    ],
    request,
  };
}
