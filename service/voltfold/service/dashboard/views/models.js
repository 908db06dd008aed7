// The registry: each model's versions, their cards, and which one serves.

import { link } from "../address.js";
import { path, post, send } from "../api.js";
import {
  errorFigure,
  errorWarning,
  firstOf,
  isUnfit,
  namesIn,
  servingCard,
  trainingChoices,
} from "../parts/catalog.js";
import { deleteButton, unreadables } from "../parts/deleting.js";
import {
  announce,
  badge,
  bar,
  empty,
  facts,
  h,
  more,
  notice,
  panel,
  quiet,
  stack,
  table,
} from "../parts/dom.js";
import { action, field, form } from "../parts/forms.js";
import { NONE, age, count, duration, moment, percent, rounded, tiny } from "../parts/words.js";
import { sourceTables } from "./sources.js";
import { trainFields } from "./train_form.js";

const CONFLICT = 409;
const gridOrSystem = (card) => card?.grid ?? card?.system ?? NONE;

export async function modelsView(state, signal) {
  const choices = await trainingChoices(signal);
  const { models, unreadable } = choices;
  const wanted = state.name || firstOf(models.map(({ name }) => name));
  const chosen = models.find((model) => model.name === wanted);
  const shown = Number(state.version) || (chosen?.aliases.production ?? chosen?.versions.at(-1));
  const columns = [
    ["Model", ({ name }) => h("a", { href: link("models", { name }) }, name)],
    ["Of", (model) => gridOrSystem(servingCard(model))],
    [
      "Production",
      (model) => (model.aliases.production ? `version ${model.aliases.production}` : "none"),
    ],
    [
      "Error",
      (model) =>
        servingCard(model) ? errorFigure(servingCard(model).validation.typical_error) : NONE,
      "number",
    ],
  ];
  const { grid, dataset } = state;
  const names = await namesIn(chosen?.cards[shown]?.grid, signal);
  const { fields, below, request } = trainFields(choices, {
    grid,
    dataset,
    name: chosen?.name,
    card: chosen?.cards[shown],
  });
  const train = async () => link("jobs", { id: (await post("v1/jobs", await request())).id });
  return h(
    "div",
    { class: "split aside" },
    stack(
      panel(
        "Models",
        unreadables(unreadable, versionUrl),
        models.length
          ? table("Models", columns, models, { isCurrent: (model) => model === chosen })
          : empty("No model yet."),
      ),
      panel("Train", form("Train", train, fields, below)),
    ),
    chosen
      ? stack(versionsPanel(chosen, shown), cardPanel(chosen, shown, names))
      : panel("Model", empty(`There is no model ${state.name ?? ""}.`)),
  );
}

/** Of `mine@3`. A bare name has none. */
function versionUrl(version) {
  const [name, number] = version.split("@");
  return number && path`v1/models/${name}/versions/${number}`;
}

/** What a user must know before version `to` takes over from the one in production. */
function takeoverWords({ aliases, cards }, to) {
  const [present, next] = [cards[aliases.production], cards[to]];
  if (!next) return "";
  const isOther =
    present && (present.grid !== next.grid || present.grid_digest !== next.grid_digest);
  const error = next.validation.typical_error;
  return [
    isOther &&
      `\n\nIt is a model of ANOTHER GRID, ${gridOrSystem(next)}, and version ${aliases.production} is of ${gridOrSystem(present)}. Requests and schedules that use this name will be answered for that other grid.`,
    isUnfit(error) && `\n\nIts typical error is ${percent(error)}, which is too large to rely on.`,
  ]
    .filter(Boolean)
    .join("");
}

function versionsPanel(model, shown) {
  const { name, aliases, cards, rollback_version: before } = model;
  const [outcome, here] = [stack(), link("models", { name })];
  const promote = (version) => {
    const question = `Serve version ${version} of ${name} to everyone? Its quality is not checked again.`;
    const change = async () => {
      if (!confirm(question + takeoverWords(model, version))) return;
      await send("PUT", path`v1/models/${name}/aliases/production`, { body: { version } });
      return here;
    };
    return action("Promote", outcome, change, { "aria-label": `Promote version ${version}` });
  };
  const rollBack = async () => {
    const question = `Return ${name} from version ${aliases.production} to version ${before}?`;
    if (!confirm(question + takeoverWords(model, before))) return;
    try {
      await post(path`v1/models/${name}/rollback`, {
        from_version: aliases.production,
        to_version: before,
      });
    } catch (error) {
      if (error.status !== CONFLICT) throw error;
      announce("bad", error.message); // above the view, which is stale and is shown afresh
    }
    return here;
  };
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
    ["Of", (version) => gridOrSystem(cards[version])],
    ["Typical error", (version) => errorFigure(cards[version].validation.typical_error), "number"],
    ["Age", (version) => age(cards[version].created), "number"],
    [
      h("span", { class: "unseen" }, "Action"),
      (version) => version !== aliases.production && promote(version),
      "number",
    ],
  ];
  const numbers = Object.keys(cards).map(Number).reverse();
  return panel(
    `Versions of ${name}`,
    table("Versions", columns, numbers, { isCurrent: (version) => version === shown }),
    before &&
      aliases.production &&
      h("div", {}, action(`Roll back to version ${before}`, outcome, rollBack)),
    outcome,
    deleteForm(model),
  );
}

/** The name must be typed, as this also takes a model out of production. */
function deleteForm({ name, aliases, versions }) {
  const typed = h("input", { required: true, autocomplete: "off" });
  const remove = async () => {
    if (typed.value.trim() !== name) throw new Error(`Type ${name} to delete it.`);
    await send("DELETE", path`v1/models/${name}?with_aliases=true`);
    return link("models");
  };
  return more(
    "Delete this model",
    quiet(
      `This deletes ${versions.length > 1 ? `all ${versions.length} versions` : "the only version"} for good.`,
      aliases.production &&
        ` Version ${aliases.production} is in production, so requests for ${name} will fail.`,
    ),
    form({ label: "Delete model", primary: false }, remove, field("Type its name", typed)),
  );
}

function cardPanel({ name, aliases, cards, origins, parameter_labels: labels }, number, names) {
  const [version, card, origin] = [`${name}@${number}`, cards[number], origins[number]];
  if (!card) return panel(`Card of ${version}`, empty(`There is no ${version} that can be read.`));
  const { validation } = card;
  const source = card.dataset
    ? `the recordings “${card.dataset}”`
    : card.grid && "runs of the grid's simulator";
  const words = (ends, times) =>
    Object.entries(ends ?? {}).map(
      ([key, [low, high]]) => `${labels[key] ?? key} ${low} to ${high}${times}`,
    );
  const ranges = [
    ...words(card.encoder?.ranges ?? card.ranges, ""),
    ...words(card.encoder?.scale, " times the model's"),
  ];
  return panel(
    `Card of ${version}`,
    errorWarning(card),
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
      ["Started from", card.started_from],
      ["Architecture", card.settings.architecture ?? card.settings.method ?? card.kind],
      ["State", card.state_layout],
      ["Trained", `${moment(card.created)}, in ${duration(card.training_s)}`],
      ["Validated up to", `${validation.horizon_s} s`],
      ["Validated for", ranges.join(", ")],
      ["Typical error", [errorFigure(validation.typical_error), " of that of “nothing changes”"]],
      ["Error estimate", validation.calibration && calibrationWords(validation.calibration)],
      ...Object.entries(validation.figures ?? {}).map(([key, value]) => [key, rounded(value)]),
    ]),
    validation.scores && scoreTable(validation.scores),
    statedTable(validation.stated_errors ?? {}, names),
    card.grid &&
      bar(
        h("a", { href: link("screening", { model: version }) }, "Screen with it"),
        h("a", { href: link("what-if", { model: version }) }, "Ask what-if"),
        h("a", { href: link("compare", { model: version }) }, "Compare with reference runs"),
      ),
    sourceTables(card, labels, names),
    more("The whole card", h("pre", { tabindex: 0 }, JSON.stringify(card, null, 2))),
    !Object.values(aliases).includes(number) &&
      deleteButton(
        "Delete version",
        version,
        versionUrl(version),
        link("models", { name: Object.keys(cards).length > 1 ? name : null }),
      ),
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
function statedTable(errors, names) {
  const columns = [
    ["Stated unit", ([unit]) => names.unit(unit)],
    ["Error against the recordings", ([, error]) => percent(error), "number"],
  ];
  const rows = Object.entries(errors).toSorted(([, one], [, other]) => other - one);
  return rows.length > 0 && table("Stated units", columns, rows);
}
