// The request for a training job, which starts from how the model was last trained.

import { get, path } from "../api.js";
import { servingCard } from "../parts/catalog.js";
import { fill, h, more, notice, quiet, row, stack } from "../parts/dom.js";
import { check, checkbox, field, nameInput, number, numberIn, select } from "../parts/forms.js";

/** `start` has a `name` and its `card`, or else a `grid` or a `dataset`, or nothing. */
export function trainFields({ models, grids, datasets }, start = {}) {
  const model = nameInput();
  const known = h(
    "datalist",
    { id: "model-names" },
    models.map(({ name }) => h("option", { value: name })),
  );
  model.setAttribute("list", known.id);
  const systems = [...new Set(models.map(({ system }) => system).filter(Boolean))];
  // Nothing is chosen at first: simulated runs are right only for a grid whose devices are known.
  const source = select([
    ["", "Choose…"],
    ...datasets.map(({ name }) => [`dataset:${name}`, `Recordings ${name}`]),
    ...grids.map(({ name }) => [`grid:${name}`, `Simulated runs of ${name}`]),
    ...systems.map((name) => [`system:${name}`, `System ${name}, with its default settings`]),
  ]);
  source.required = true;
  const architecture = select(["bus-local", "dense"]);
  const whole = (placeholder) => number(undefined, { step: 1, min: 0, placeholder });
  const numbers = {
    horizon_s: number(undefined, { placeholder: 10 }),
    runs: whole("auto"),
    epochs: whole(150),
    width: whole(512),
  };
  const settings = more(
    "Settings",
    row(
      field("Architecture", architecture),
      field("Horizon (s)", numbers.horizon_s),
      field("Runs", numbers.runs),
      field("Epochs (dense)", numbers.epochs),
      field("Width (dense)", numbers.width),
    ),
  );
  const [warning, warm] = [stack(), checkbox()];
  const warmField = check("Start from the present version", warm);
  let isChosen = false; // by hand, or by the link that led here

  const named = () => models.find(({ name }) => name === model.value);
  const cardNamed = () => servingCard(named());
  // The bare name follows production, as a schedule should.
  const presentVersion = () =>
    named().aliases.production ? model.value : `${model.value}@${named().versions.at(-1)}`;

  async function adapt() {
    const chosen = source.value;
    const [kind, name] = chosen.split(":");
    settings.hidden = kind !== "grid"; // recordings bring their grid, and take no settings
    const recorded = cardNamed()?.dataset;
    warmField.hidden = !(kind === "dataset" && recorded);
    const warn = (words) => fill(warning, words && notice("warn", words));
    warn(
      kind === "grid" &&
        recorded &&
        `${model.value} learned from the recordings “${recorded}”. Simulated runs leave those out.`,
    );
    if (kind !== "grid" || recorded) return;
    const grid = await get(path`v1/grids/${name}`).catch(() => ({}));
    if (source.value === chosen && grid.dynamics_assumed)
      warn(
        `Some dynamics of ${name} are assumed defaults, so the model would learn those and not the real units.`,
      );
  }

  function takeFrom({ dataset, grid, system, settings: last = {} }) {
    source.value = dataset ? `dataset:${dataset}` : grid ? `grid:${grid}` : `system:${system}`;
    source.value ||= ""; // it is no longer there
    architecture.value = grid && last.architecture === "dense" ? "dense" : "bus-local";
    for (const [name, input] of Object.entries(numbers))
      input.value = grid && String(last[name]) !== input.placeholder ? (last[name] ?? "") : "";
    settings.open =
      architecture.value === "dense" || Object.values(numbers).some(({ value }) => value);
  }

  async function request() {
    const [kind, name] = source.value.split(":");
    const given = Object.entries(numbers).map(([key, input]) => [key, numberIn(input)]);
    const rest = await {
      dataset: async () => ({ grid: (await get(path`v1/datasets/${name}`)).grid }),
      grid: () => ({ architecture: architecture.value, ...Object.fromEntries(given) }),
    }[kind]?.();
    const start_from = warm.checked && !warmField.hidden ? presentVersion() : undefined;
    return { kind: "train", model: model.value, [kind]: name, ...rest, start_from };
  }

  model.oninput = () => {
    if (!isChosen && cardNamed()) takeFrom(cardNamed());
    adapt();
  };
  source.onchange = () => {
    isChosen = true;
    adapt();
  };
  isChosen = Boolean(start.grid || start.dataset);
  if (!isChosen) model.value = start.name ?? "";
  takeFrom(isChosen ? start : (start.card ?? {}));
  adapt();
  return {
    fields: [field("Model name", model), known, field("Learn from", source), warmField],
    below: [
      warning,
      settings,
      quiet("A name that exists gets a new version, which serves only if it is good enough."),
    ],
    request,
  };
}
