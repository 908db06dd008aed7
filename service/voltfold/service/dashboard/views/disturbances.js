// The controls that turn a chosen bus or branch into events.

import { hasSimulator } from "../parts/catalog.js";
import { fill, row, stack } from "../parts/dom.js";
import { button, field, number, select } from "../parts/forms.js";

const SWITCHES = ["trip_branch", "close_branch"];
const names = (event, id) =>
  event.branch === id || id.replace(/:(hv|mv|lv|[123])$/, "") === event.branch;

/** The branches that are open or have been switched by then, and the buses under a fault. */
export function switchingAt(grid, events, time_s) {
  const past = events.filter((event) => event.at_s <= time_s).toSorted((a, b) => a.at_s - b.at_s);
  const [open, switched] = [new Set(), new Set()];
  for (const { id, in_service } of grid.branches) {
    const last = past.findLast((event) => SWITCHES.includes(event.type) && names(event, id));
    if (last) switched.add(id);
    if (last ? last.type === "trip_branch" : !in_service) open.add(id);
  }
  const faults = past.filter((event) => event.type === "fault" && time_s < event.clear_s);
  return {
    open,
    switched,
    faulted: new Set(faults.map((fault) => grid.bus_ids[grid.bus_rows[fault.bus]])),
  };
}

/** A source with no reactance cannot be shorted. Recordings overrule the grid's own devices. */
function holdsItsBus(grid, card, bus) {
  if (!hasSimulator(card)) return card.source_parameters[bus]?.x_pu === 0;
  const { device } = grid.sources.find((each) => grid.bus_rows[each.bus] === grid.bus_rows[bus]);
  return Object.values(device.units ?? [{ device }]).some((unit) => unit.device.x_pu === 0);
}

export function disturbances(grid, card, { events, onEvents, onBus }) {
  const required = (value, more) => number(value, { required: true, ...more });
  const at = required(0.5, { min: 0 });
  const [lasting, reactance] = [required(100, { min: 1 }), required(0, { min: 0 })];
  const [active, reactive] = [required(20), required(0)];
  const buses = select([
    ["", "Choose…"],
    ...grid.bus_ids.map((id, k) => [
      id,
      [id, grid.bus_labels[id]?.name, `(${grid.bus_kinds[k]})`].filter(Boolean).join(" "),
    ]),
  ]);
  const branches = select(
    grid.branches.map(({ id, from_bus, to_bus }) => [id, `${id} (${from_bus}-${to_bus})`]),
  );
  const forBus = stack();

  function add(inputs, make) {
    if (![at, ...inputs].every((input) => input.reportValidity())) return;
    const [at_s, ...values] = [at, ...inputs].map((input) => Number(input.value));
    onEvents([...events(), { ...make(at_s, ...values), at_s }], at_s);
  }

  /** Switches a branch, or takes that back. */
  function toggle({ id, in_service }) {
    const others = events().filter((event) => !(SWITCHES.includes(event.type) && names(event, id)));
    branches.value = id;
    if (others.length < events().length) onEvents(others);
    else add([], () => ({ type: in_service ? "trip_branch" : "close_branch", branch: id }));
  }

  function show(bus) {
    buses.value = bus ?? "";
    if (!bus) return fill(forBus);
    const kind = grid.bus_kinds[grid.bus_rows[bus]];
    const ideal = kind === "slack" || (kind === "source" && holdsItsBus(grid, card, bus));
    if (!reactance.dataset.typed) reactance.value = ideal ? 0.2 : 0;
    const fault = (at_s, ms, x_pu) => ({
      type: "fault",
      bus,
      clear_s: Number((at_s + ms / 1000).toFixed(6)),
      x_pu,
    });
    const step = (_, dp_mw, dq_mvar) => ({ type: "load_step", bus, dp_mw, dq_mvar });
    const units = grid.units.filter((unit) => card.isGrid && unit.bus === bus);
    const tripUnit = ({ id }) =>
      button(`Trip ${id}`, () =>
        add([], () => ({ type: "trip_source", bus, unit: id.split(":").at(-1) })),
      );
    return fill(
      forBus,
      row(
        field("Fault (ms)", lasting),
        field("Through (pu)", reactance),
        button("Fault", () => add([lasting, reactance], fault)),
        field("Load (MW)", active),
        field("Load (Mvar)", reactive),
        button("Step load", () => add([active, reactive], step)),
        kind === "source" &&
          button("Trip source", () => add([], () => ({ type: "trip_source", bus }))),
        units.length > 1 && units.map(tripUnit),
      ),
    );
  }

  reactance.oninput = () => (reactance.dataset.typed = "yes");
  buses.onchange = () => onBus(buses.value || undefined);
  const switcher = button("Switch", () => toggle(grid.branches[branches.selectedIndex]), {
    disabled: !grid.branches.length,
  });
  const node = stack(
    row(field("Next event at (s)", at), field("Branch", branches), switcher, field("Bus", buses)),
    forBus,
  );
  return { node, toggle, show };
}
