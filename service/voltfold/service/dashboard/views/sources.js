// What a model's card says of each source: its kind, and the parameters that the runs determine.

import { h, quiet, table } from "../parts/dom.js";
import { NONE, count, rounded } from "../parts/words.js";

const MOST_SOURCES = 200;
// As in `governor.droop_pu`. The generator's own parameters have no prefix.
const partOf = (name) => name.slice(0, Math.max(0, name.lastIndexOf(".")));
const titleOf = (part) =>
  part ? `${part[0].toUpperCase()}${part.slice(1).replace("_", " ")}s` : "Generators";

export function sourceTables(
  { source_kinds = {}, source_parameters = {} },
  labels,
  { bus: busName },
) {
  const all = [...new Set([...Object.keys(source_kinds), ...Object.keys(source_parameters)])];
  const buses = all.slice(0, MOST_SOURCES);
  const value = (bus, name) => source_parameters[bus]?.[name];
  const names = [...new Set(buses.flatMap((bus) => Object.keys(source_parameters[bus] ?? {})))];
  const titled = (title, columns, rows) =>
    rows.length > 0 && [h("h3", {}, title), table(title, [["Bus", busName], ...columns], rows)];
  const ofPart = (part) => {
    const own = names.filter((name) => partOf(name) === part);
    const columns = own.map((name) => [
      h("span", { title: name }, labels[name]),
      (bus) => (value(bus, name) == null ? NONE : rounded(value(bus, name))),
      "number",
    ]);
    const rows = buses.filter((bus) => own.some((name) => value(bus, name) != null));
    return titled(titleOf(part), columns, rows);
  };
  return [
    titled(
      "Sources",
      [["Kind", (bus) => source_kinds[bus], "wide"]],
      buses.filter((bus) => source_kinds[bus]),
    ),
    [...new Set(names.map(partOf))].sort().map(ofPart),
    names.length > 0 &&
      quiet(
        `Per unit of each source's rating. ${NONE} is what a source lacks, or the runs do not determine.`,
        all.length > buses.length && ` The whole card has all ${count(all.length)} sources.`,
      ),
  ];
}
