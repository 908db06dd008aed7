// The models of grids, and the grids whose own devices can be simulated in their place.

import { get, path } from "../api.js";
import { h, notice } from "./dom.js";
import { namesOf } from "./names.js";
import { percent } from "./words.js";

const FIRST_CHOICES = ["ieee39-machines", "ieee14-droop"];
const MOST_ERROR = 0.25; // above which training never promotes a version

/** Of these models' names, a good one to start with. */
export const firstOf = (names) => FIRST_CHOICES.find((name) => names.includes(name)) ?? names[0];

export async function allModels(signal) {
  const { models, unreadable } = await get("v1/models", signal);
  const found = await Promise.all(models.map(({ name }) => get(path`v1/models/${name}`, signal)));
  return { models: found, unreadable };
}

/** The models, and what a new version can learn from. */
export async function trainingChoices(signal) {
  const [{ models, unreadable }, { grids }, { datasets }] = await Promise.all([
    allModels(signal),
    get("v1/grids", signal),
    get("v1/datasets", signal),
  ]);
  return { models, unreadable, grids, datasets };
}

/** Of the production version, or else the newest. */
export const servingCard = (model) =>
  model?.cards[model.aliases.production ?? model.versions.at(-1)];

export const isUnfit = (typical_error) => !((typical_error ?? Infinity) <= MOST_ERROR);

/** A typical error, marked if it is too large. */
export const errorFigure = (error) =>
  isUnfit(error) ? h("strong", { class: "bad" }, `! ${percent(error)}`) : percent(error);

export const errorWarning = ({ isGrid, validation: { typical_error } }) =>
  !isGrid &&
  isUnfit(typical_error) &&
  notice(
    "bad",
    h("strong", {}, "This version is too inaccurate to use. "),
    `Its typical error is ${percent(typical_error)}, where predicting that nothing changes gives 100%. Training promotes a version only at ${percent(MOST_ERROR)} or less.`,
  );

/** The fields by which a request names a model, or else a grid. */
export const subjectOf = (version, card) => ({
  model: card.isGrid ? undefined : version,
  grid: card.isGrid ? card.grid : undefined,
});

/** Stands for a grid's own devices wherever a model's reference goes. No name has a colon. */
export const gridReference = (name) => `grid:${name}`;
export const referenceOf = ({ model, grid }) => model ?? (grid && gridReference(grid));

/** In place of a card. A grid's entry in the list has only its name, and its document the rest. */
export const gridCard = ({ name, dynamics_assumed }) => ({
  grid: name,
  isGrid: true,
  dynamics_assumed,
  validation: { horizon_s: Infinity },
});

/** For a select. */
export const optionsOf = (choices) =>
  [...choices].map(([key, { card }]) => [key, card.isGrid ? `${card.grid} (simulator)` : key]);

/** By reference: the bare name for production, `name@3` for each other version, then the grids. */
export async function gridModels(signal) {
  const choices = new Map();
  const [{ models }, { grids }] = await Promise.all([allModels(signal), get("v1/grids", signal)]);
  for (const { name, aliases, cards } of models) {
    for (const [number, card] of Object.entries(cards).reverse()) {
      const [version, serving] = [`${name}@${number}`, aliases.production === Number(number)];
      if (card.grid) choices.set(serving ? name : version, { version, card });
    }
  }
  for (const grid of grids) {
    const version = gridReference(grid.name);
    choices.set(version, { version, card: gridCard(grid) });
  }
  return choices;
}

/** `wanted` as it is listed, or with none wanted, a good one to start with. */
export function pick(choices, wanted) {
  if (!wanted) return firstOf([...choices.keys()]);
  return [...choices].find(([key, { version }]) => wanted === key || wanted === version)?.[0];
}

/** The simulator is the truth only for a model that learned from it, and holds no estimates. */
export const hasSimulator = (card) =>
  card.dataset == null && !Object.keys(card.encoder?.stored ?? {}).length;

/** Only a synchronous machine has an inertia. A grid's own devices are taken to include some. */
export const hasMachines = (card) =>
  card.isGrid || Object.values(card.source_parameters).some((own) => "inertia_s" in own);

/** The usual length of a run. Recordings vouch only for a time after a disturbance. */
export function usualEnd({ validation }) {
  const shown_s = Math.floor(100 * (validation.disturbed_s ?? Infinity) - 1e-6) / 100;
  return Math.min(10, validation.horizon_s, shown_s);
}

/** Of that grid's elements. Without the grid, there are still their ids. */
export const namesIn = async (grid, signal) =>
  namesOf(grid && (await get(path`v1/grids/${grid}`, signal).catch(() => ({}))));

export async function cardOf(version, signal) {
  const grid = version.split(":")[1];
  if (grid) return gridCard(await get(path`v1/grids/${grid}`, signal));
  const [name, number] = version.split("@");
  const card = (await get(path`v1/models/${name}`, signal)).cards[number];
  if (!card) throw new Error(`The model ${version} is no longer there.`);
  return card;
}
