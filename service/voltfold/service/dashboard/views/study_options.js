// The parts of a study's request that depend on its grid or on a file.
// Each starts from the `last` request, and gives its own part of the next.

import { get, path } from "../api.js";
import { fill, h, notice, quiet, row, stack } from "../parts/dom.js";
import { textOf } from "../parts/files.js";
import { check, checkbox, field, fileInput, number, numberIn, select } from "../parts/forms.js";
import { picker } from "../parts/lists.js";
import { namesOf } from "../parts/names.js";
import { LATEST, count, fixed, moment } from "../parts/words.js";
import { snapshotsOf } from "./snapshots.js";

const SEVERAL = "@several";
const LONGEST_LIST = 2 ** 24;

/** With `preferNewest`, that is chosen at first if the grid has snapshots. */
export function snapshotFields(last, preferNewest) {
  const [choice, several, problem] = [
    select([]),
    picker("Snapshots to study", last.snapshots),
    stack(),
  ];
  let grid;

  function offer(snapshots, chosen) {
    const names = new Set(snapshots.map(({ name }) => name));
    if (![undefined, "", LATEST, SEVERAL].includes(chosen)) names.add(chosen);
    const general = [
      ["", "The grid's own"],
      (snapshots.length > 0 || chosen === LATEST) && [LATEST, "The newest"],
      (snapshots.length > 1 || chosen === SEVERAL) && [SEVERAL, "Several…"],
    ];
    fill(choice, [...select([...general.filter(Boolean), ...names]).options]).value = chosen ?? "";
    several.offer(snapshots.map(({ name, created }) => [name, `${name}, ${moment(created)}`]));
    choice.onchange();
  }

  async function useGrid(name) {
    if (grid) {
      several.clear();
      offer([]);
    }
    grid = name;
    fill(problem);
    const found = await snapshotsOf(name).catch((error) => error);
    if (grid !== name) return;
    if (found instanceof Error) fill(problem, notice("warn", `No snapshots. ${found.message}`));
    else offer(found, choice.value || (preferNewest && found.length ? LATEST : ""));
  }

  choice.onchange = () => (several.node.hidden = choice.value !== SEVERAL);
  offer([], last.snapshots ? SEVERAL : (last.snapshot ?? ""));
  const shown = () => ({
    snapshot: (choice.value !== SEVERAL && choice.value) || undefined,
    snapshots: choice.value === SEVERAL ? several.values() : undefined,
  });
  return { field: field("Snapshot", choice), below: [problem, several.node], useGrid, shown };
}

export function transferFields({ transfer }) {
  const [wanted, problem] = [checkbox(Boolean(transfer)), stack()];
  const raised = picker("Units that raise their output", transfer?.from);
  const lowered = picker("Units that lower it", transfer?.to);
  const most = number(transfer?.max_mw, { min: 0.001, placeholder: "any" });
  const node = stack(
    problem,
    h("div", { class: "sides" }, raised.node, lowered.node),
    row(
      field("Try up to (MW)", most),
      h(
        "div",
        { class: "grow" },
        quiet(
          "The transfer limit is the largest shift from one group to the other up to which every scenario is secure. Each group shares the shift by rating. The search takes many times as long as the table.",
        ),
      ),
    ),
  );
  let grid, offered;

  async function show() {
    node.hidden = most.disabled = !wanted.checked;
    if (node.hidden || offered === grid) return;
    const name = grid;
    const whole = await get(path`v1/grids/${name}`).catch((error) => error);
    if (grid !== name || offered === name) return;
    fill(problem, whole instanceof Error && notice("warn", whole.message));
    if (whole instanceof Error) return;
    offered = name;
    for (const group of [raised, lowered]) group.offer(unitOptions(whole));
  }

  function useGrid(name) {
    if (grid) {
      [wanted.checked, most.value, offered] = [false, "", undefined];
      for (const group of [raised, lowered]) (group.clear(), group.offer([]));
    }
    grid = name;
    show();
  }

  wanted.onchange = show;
  const shown = () => ({
    transfer: wanted.checked
      ? { from: raised.values(), to: lowered.values(), max_mw: numberIn(most) }
      : undefined,
  });
  return { field: check("Find transfer limit", wanted), below: node, useGrid, shown };
}

/** A unit that is alone at its bus goes by that bus, as in a request written by hand. */
function unitOptions(grid) {
  const [names, byBus] = [namesOf(grid), Map.groupBy(grid.units, ({ bus }) => bus)];
  const infinite = grid.bus_ids.filter((_, k) => grid.bus_kinds[k] === "slack");
  return [
    ...grid.units.map(({ id, bus, rating_mva }) => [
      byBus.get(bus).length === 1 && id.startsWith(`${bus}:`) ? bus : id,
      `${names.unit(id)} (${fixed(rating_mva, 0)} MVA)`,
    ]),
    ...infinite.map((bus) => [bus, `Infinite bus ${names.bus(bus)}`]),
  ];
}

export function contingencyFields({ contingency_list: listed }) {
  const [file, kept] = [fileInput(".csv,.txt,.con,.m", !listed), stack()];
  const node = stack(
    row(field("Contingency file", file), kept),
    quiet(
      "A PSS/E .con file, a MATPOWER change table, or a CSV file with a row for each element, under titles such as name, type, from bus, to bus and circuit. Rows with the same name go out together.",
    ),
  );
  function drop() {
    listed = undefined;
    file.required = true;
    fill(kept);
  }
  if (listed)
    fill(
      kept,
      quiet(
        `Until you choose one, this study's list of ${count(listed.text.trim().split("\n").length)} lines applies.`,
      ),
    );
  file.onchange = drop;
  return {
    below: node,
    drop,
    use: (isUsed) => (node.hidden = file.disabled = !isUsed),
    read: async () => listed ?? { text: await textOf(file.files[0], LONGEST_LIST) },
  };
}
