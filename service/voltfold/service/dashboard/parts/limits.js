// The limits that a verdict is judged by, as fields. None governs out of sight.

import { h, quiet, row, stack } from "./dom.js";
import { button, check, checkbox, field, number, numberIn } from "./forms.js";
import { fieldWords } from "./messages.js";
import { FIGURES, limitWords } from "./words.js";

/** The part of a study's request that these fields stand for. */
export const criteriaOf = ({ limits, default_limits, measures }) => ({
  limits,
  default_limits: default_limits === false ? false : undefined,
  measures,
});

export function limitFields(given, onChange = () => {}) {
  const inputs = Object.keys(FIGURES).map((name) => [name, number(given.limits?.[name])]);
  const [defaults, summary] = [checkbox(given.default_limits ?? true), h("summary")];
  // What has no field: limits that are switched off or have no figure, and the metrics' windows.
  let measures = given.measures;
  let others = Object.entries(given.limits ?? {}).filter(
    ([name, value]) => value === null || !Object.hasOwn(FIGURES, name),
  );

  function criteria() {
    const typed = inputs.map(([name, input]) => [name, numberIn(input)]);
    const limits = [...others, ...typed.filter(([, value]) => value !== undefined)];
    return criteriaOf({
      limits: limits.length ? Object.fromEntries(limits) : undefined,
      default_limits: defaults.checked,
      measures,
    });
  }

  function describe() {
    const words = ([name, value]) =>
      `${fieldWords(name)} ${value === null ? "off" : limitWords(name, value)}`;
    const set = [
      ...Object.entries({ ...criteria().limits, ...measures }).map(words),
      ...(defaults.checked ? [] : ["no defaults"]),
    ];
    summary.textContent = set.length ? `Limits: ${set.join(", ")}` : "Limits";
    return set.length > 0;
  }

  /** With `keepTyped`, only what came with `given` goes. */
  function reset({ keepTyped = false } = {}) {
    [measures, others] = [undefined, []];
    for (const [, input] of inputs)
      if (!keepTyped || input.value === input.defaultValue) input.value = input.defaultValue = "";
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
      row(labelled, check("Default limits", defaults), resetButton),
      quiet(
        "The defaults are 0.8 to 1.2 pu, recovery within 2 s, 1 Hz either way, and 2 Hz/s. A limit that you give replaces its default, and leaves the others. Islanding, lost load and a pole slip are always insecure.",
      ),
    ),
  );
  return { node, criteria, reset };
}
