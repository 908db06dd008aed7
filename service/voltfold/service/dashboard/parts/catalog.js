// The models of grids, and the grids whose own devices can be simulated in their place.

import { get, path } from "../api.js";

const FIRST_CHOICES = ["ieee39-machines", "ieee14-droop"];

/** Of these models' names, a good one to start with. */
export const firstOf = (names) => FIRST_CHOICES.find((name) => names.includes(name)) ?? names[0];

export async function allModels(signal) {
  const { models, unreadable } = await get("v1/models", signal);
  const found = await Promise.all(models.map(({ name }) => get(path`v1/models/${name}`, signal)));
  return { models: found, unreadable };
}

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
  for (const { name, aliases, cards } of (await allModels(signal)).models) {
    for (const [number, card] of Object.entries(cards).reverse()) {
      const [version, serving] = [`${name}@${number}`, aliases.production === Number(number)];
      if (card.grid) choices.set(serving ? name : version, { version, card });
    }
  }
  for (const grid of (await get("v1/grids", signal)).grids) {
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

/** The simulator is the truth only for a model that learned from it. */
export const hasSimulator = (card) => card.dataset == null;

/** Only a synchronous machine has an inertia. A grid's own devices are taken to include some. */
export const hasMachines = (card) =>
  card.isGrid || Object.values(card.source_parameters).some((own) => "inertia_s" in own);

/** The usual length of a run. Recordings vouch only for a time after a disturbance. */
export function usualEnd({ validation }) {
  const shown_s = Math.floor(100 * (validation.disturbed_s ?? Infinity) - 1e-6) / 100;
  return Math.min(10, validation.horizon_s, shown_s);
}

export async function cardOf(version, signal) {
  const grid = version.split(":")[1];
  if (grid) return gridCard(await get(path`v1/grids/${grid}`, signal));
  const [name, number] = version.split("@");
  const card = (await get(path`v1/models/${name}`, signal)).cards[number];
  if (!card) throw new Error(`The model ${version} is no longer there.`);
  return card;
}
