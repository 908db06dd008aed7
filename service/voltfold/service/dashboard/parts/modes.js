// Electromechanical modes: how fast and how well damped each is, and which units take part.

import { h, quiet, table } from "./dom.js";
import { fixed } from "./words.js";

export const modeWords = ({ frequency_hz, damping_percent }) =>
  `${fixed(frequency_hz, 2)} Hz with ${fixed(damping_percent, 1)}% damping`;

export function modeTable(title, modes) {
  const ranged = (value, [low, high], digits) => [
    value < 0 ? h("strong", { class: "bad" }, `! ${fixed(value, digits)}`) : fixed(value, digits),
    fixed(low, digits) !== fixed(high, digits) &&
      quiet(`${fixed(low, digits)} to ${fixed(high, digits)}`),
  ];
  const group = (units) =>
    [...Map.groupBy(units, ({ name }) => name)]
      .map(([name, plant]) => [name, plant.map(({ unit }) => unit).join(", ")])
      .map(([name, ids]) => (name ? `${name} (${ids})` : ids))
      .join(", ");
  const columns = [
    ["Frequency (Hz)", (mode) => ranged(mode.frequency_hz, mode.frequency_range_hz, 2), "number"],
    [
      "Damping (%)",
      (mode) => ranged(mode.damping_percent, mode.damping_range_percent, 1),
      "number",
    ],
    ["These units swing", (mode) => group(mode.units)],
    ["against these", (mode) => group(mode.against) || quiet("No other unit")],
  ];
  return modes.length ? table(title, columns, modes) : quiet("Nothing oscillates.");
}
