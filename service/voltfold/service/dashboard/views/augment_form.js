// The request for an augmentation, which teaches a model's encoder a range of parameters.

import { optionsOf, pick } from "../parts/catalog.js";
import { h, more, quiet, row } from "../parts/dom.js";
import { field, nameInput, number, numberIn, select } from "../parts/forms.js";

const PARAMETERS = { inertia_s: "Inertia", droop_pu: "Droop", avr_gain: "Regulator gain" };

/** The request's `scale`, as fields. Its title says what is set. */
export function scaleFields() {
  const end = () => number(undefined, { min: 0.1, max: 10 });
  const ends = Object.entries(PARAMETERS).map(([name, words]) => [name, words, [end(), end()]]);
  const given = () => ends.filter(([, , pair]) => pair.some(({ value }) => value));
  const title = h("span", {}, "Ranges");
  const node = more(
    title,
    row(
      ends.map(([, words, [low, high]]) => [
        field(`${words} from`, low),
        field(`${words} to`, high),
      ]),
    ),
    quiet(
      "As multiples of each unit's own value. A blank range stays as the model has it, or else is 0.4 to 1.5 for inertia and 0.5 to 2 for the others.",
    ),
  );
  node.oninput = () => {
    for (const [, , pair] of ends)
      for (const input of pair) input.required = pair.some(({ value }) => value);
    const set = given().map(([, words, [low, high]]) => `${words} ${low.value} to ${high.value}`);
    title.textContent = set.length ? `Ranges: ${set.join(", ")}` : "Ranges";
  };
  const scale = () =>
    given().length
      ? Object.fromEntries(given().map(([name, , pair]) => [name, pair.map(numberIn)]))
      : undefined;
  return { node, scale };
}

export function augmentFields(choices) {
  const [model, name, ranges] = [
    select(optionsOf(choices), pick(choices)),
    nameInput(),
    scaleFields(),
  ];
  const nameField = field("Name of the new model", name);
  const card = () => choices.get(model.value).card;
  model.onchange = () => (nameField.hidden = name.disabled = !card().isGrid);
  model.onchange();
  const request = () => ({
    kind: "augment",
    ...(card().isGrid ? { model: name.value, grid: card().grid } : { model: model.value }),
    scale: ranges.scale(),
  });
  return {
    fields: [field("Model", model), nameField],
    below: [
      ranges.node,
      quiet(
        "This makes a new version that can estimate its units' parameters from a measured window.",
      ),
    ],
    request,
  };
}
