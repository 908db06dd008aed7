// The registry: each model's versions, their cards, and which one serves.

import { go, link } from "../address.js";
import { get, path, post, send } from "../api.js";
import { allModels, firstOf } from "../parts/catalog.js";
import { deleteButton, unreadables } from "../parts/deleting.js";
import {
  badge,
  bar,
  empty,
  facts,
  h,
  more,
  notice,
  panel,
  quiet,
  row,
  stack,
  table,
} from "../parts/dom.js";
import { action, field, form, nameInput, number, numberIn, select } from "../parts/forms.js";
import { NONE, age, count, duration, moment, percent, rounded, tiny } from "../parts/words.js";
import { sourceTables } from "./sources.js";

export async function modelsView(state, signal) {
  const [{ models, unreadable }, { grids }, { datasets }] = await Promise.all([
    allModels(signal),
    get("v1/grids", signal),
    get("v1/datasets", signal),
  ]);
  const wanted = state.name || firstOf(models.map(({ name }) => name));
  const chosen = models.find((model) => model.name === wanted);
  const serving = (model) => model.cards[model.aliases.production ?? model.versions.at(-1)];
  const columns = [
    ["Model", ({ name }) => h("a", { href: link("models", { name }) }, name)],
    ["Of", (model) => serving(model)?.grid ?? serving(model)?.system ?? NONE],
    [
      "Production",
      (model) => (model.aliases.production ? `version ${model.aliases.production}` : "none"),
    ],
    ["Age", (model) => (serving(model) ? age(serving(model).created) : NONE), "number"],
  ];
  const listed = table("Models", columns, models);
  listed
    .querySelector("tbody")
    .children[models.indexOf(chosen)]?.setAttribute("aria-current", "true");
  return h(
    "div",
    { class: "split aside" },
    stack(
      panel(
        "Models",
        unreadables(unreadable, versionUrl),
        models.length ? listed : empty("No model yet."),
      ),
      panel("Train", trainForm(grids, datasets, state)),
    ),
    chosen
      ? versions(chosen, state)
      : panel("Model", empty(`There is no model ${state.name ?? ""}.`)),
  );
}

/** Of `mine@3`. A bare name has none. */
function versionUrl(version) {
  const [name, number] = version.split("@");
  return number && path`v1/models/${name}/versions/${number}`;
}

function versions({ name, aliases, cards, origins, parameter_labels }, state) {
  const [outcome, numbers] = [stack(), Object.keys(cards).map(Number).reverse()];
  const shown = numbers.includes(Number(state.version))
    ? Number(state.version)
    : (aliases.production ?? numbers[0]);
  const confirmed = (question, change) => async () => {
    if (!confirm(question)) return;
    await change();
    go("models", { name });
  };
  const promote = (version) => {
    const change = () =>
      send("PUT", path`v1/models/${name}/aliases/production`, { body: { version } });
    const question = `Serve version ${version} of ${name} to everyone? Its quality is not checked again.`;
    return action("Promote", outcome, confirmed(question, change), {
      "aria-label": `Promote version ${version}`,
    });
  };
  const rollBack = confirmed(`Return ${name} to the version that served before?`, () =>
    post(path`v1/models/${name}/rollback`),
  );
  const columns = [
    [
      "Version",
      (version) => h("a", { href: link("models", { name, version }) }, `${name}@${version}`),
    ],
    [
      "Aliases",
      (version) =>
        Object.keys(aliases)
          .filter((alias) => aliases[alias] === version)
          .map((alias) => [badge(alias), " "]),
    ],
    ["Typical error", (version) => percent(cards[version].validation.typical_error), "number"],
    ["Age", (version) => age(cards[version].created), "number"],
    [
      h("span", { class: "unseen" }, "Action"),
      (version) => version !== aliases.production && promote(version),
      "number",
    ],
  ];
  const listed = table("Versions", columns, numbers);
  listed
    .querySelector("tbody")
    .children[numbers.indexOf(shown)]?.setAttribute("aria-current", "true");
  return stack(
    panel(
      `Versions of ${name}`,
      listed,
      numbers.length > 1 && h("div", {}, action("Roll back", outcome, rollBack)),
      outcome,
    ),
    cards[shown] &&
      cardPanel(
        `${name}@${shown}`,
        cards[shown],
        origins[shown],
        parameter_labels,
        Object.values(aliases).includes(shown),
      ),
  );
}

function cardPanel(version, card, origin, labels, hasAlias) {
  const { validation } = card;
  const source = card.dataset
    ? `the recordings “${card.dataset}”`
    : card.grid && "runs of the grid's simulator";
  const ranges = Object.entries(card.fleet?.ranges ?? card.ranges ?? {}).map(
    ([name, [low, high]]) => `${name} ${low} to ${high}`,
  );
  return panel(
    `Card of ${version}`,
    card.dynamics_assumed &&
      !card.dataset &&
      notice(
        "warn",
        "Some sources' dynamics are assumed defaults, and so is what this model learned.",
      ),
    origin?.imported &&
      notice("warn", "This version was imported. Its figures were not measured here."),
    facts([
      ["Grid", card.grid],
      ["System", card.system],
      ["Learned from", source],
      ["Architecture", card.settings.architecture ?? card.settings.method ?? card.kind],
      ["State", card.state_layout],
      ["Trained", `${moment(card.created)}, in ${duration(card.training_s)}`],
      ["Validated up to", `${validation.horizon_s} s`],
      ["Validated for", ranges.join(", ")],
      ["Typical error", `${percent(validation.typical_error)} of that of “nothing changes”`],
      ["Error estimate", validation.calibration && calibrationWords(validation.calibration)],
      ...Object.entries(validation.figures ?? {}).map(([name, value]) => [name, rounded(value)]),
    ]),
    validation.scores && scoreTable(validation.scores),
    statedTable(validation.stated_errors ?? {}),
    card.grid &&
      bar(
        h("a", { href: link("screening", { model: version }) }, "Screen with it"),
        h("a", { href: link("what-if", { model: version }) }, "Ask what-if"),
      ),
    sourceTables(card, labels),
    more("The whole card", h("pre", { tabindex: 0 }, JSON.stringify(card, null, 2))),
    !hasAlias && deleteButton("Delete version", version, versionUrl(version)),
  );
}

const calibrationWords = ({ mild_error, least_error, spread_factor, runs }) =>
  `${percent(mild_error)} for a mild scenario. For others, ${rounded(spread_factor)} times the spread` +
  ` of its fits, and at least ${percent(least_error)}. Calibrated on ${count(runs)} runs.`;

function scoreTable(scores) {
  const columns = [
    ["Held-out scenarios", ([family]) => family],
    ["Count", ([, score]) => count(score.scenarios), "number"],
    ["RMS error (pu)", ([, score]) => tiny(Math.sqrt(score.mse)), "number"],
    ["“Nothing changes” (pu)", ([, score]) => tiny(Math.sqrt(score.nothing_changes_mse)), "number"],
    ["Wrong status", ([, score]) => String(score.wrong_status), "number"],
  ];
  return table("Validation", columns, Object.entries(scores));
}

/** How well each unit that the grid states matches the recordings, the worst first. */
function statedTable(errors) {
  const columns = [
    ["Stated unit", ([unit]) => unit],
    ["Error against the recordings", ([, error]) => percent(error), "number"],
  ];
  const rows = Object.entries(errors).toSorted(([, one], [, other]) => other - one);
  return rows.length > 0 && table("Stated units", columns, rows);
}

function trainForm(grids, datasets, state) {
  const [model, grid] = [
    nameInput(),
    select(
      grids.map(({ name }) => name),
      state.grid,
    ),
  ];
  const dataset = select(
    [["", "Simulated runs"], ...datasets.map(({ name }) => name)],
    state.dataset,
  );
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
  // Recordings bring their grid, and take no settings.
  const gridField = field("Grid", grid);
  dataset.onchange = () => (settings.hidden = gridField.hidden = dataset.value !== "");
  dataset.onchange();
  const train = async () => {
    const given = Object.entries(numbers).map(([name, input]) => [name, numberIn(input)]);
    const rest = dataset.value
      ? { dataset: dataset.value, grid: (await get(path`v1/datasets/${dataset.value}`)).grid }
      : { grid: grid.value, architecture: architecture.value, ...Object.fromEntries(given) };
    go("jobs", {
      id: (await post("v1/jobs", { kind: "train", model: model.value, ...rest })).id,
    });
  };
  const hint = quiet(
    "A name that exists gets a new version, which serves only if it is good enough.",
  );
  return form(
    "Train",
    train,
    [field("Model name", model), field("Learn from", dataset), gridField],
    settings,
    hint,
  );
}
