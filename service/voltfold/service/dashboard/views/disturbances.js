// The controls that turn a chosen bus or branch into events.

import { hasSimulator } from "../parts/catalog.js";
import { fill, row, stack } from "../parts/dom.js";
import { button, field, number } from "../parts/forms.js";
import { unitsAt } from "../parts/names.js";

const SWITCHES = ["trip_branch", "close_branch"];
const FIRST_EVENT_S = 0.5;
const DEAD_TIME_S = 0.5; // until a branch is switched again, unless a later time is given
const switches = (event, id) =>
  SWITCHES.includes(event.type) &&
  [id, id.replace(/:(hv|mv|lv|[123])$/, "")].includes(event.branch);

/** The branches that are open or have been switched by then, and the buses under a fault. */
export function switchingAt(grid, events, time_s) {
  const past = events.filter((event) => event.at_s <= time_s).toSorted((a, b) => a.at_s - b.at_s);
  const [open, switched] = [new Set(), new Set()];
  for (const { id, in_service } of grid.branches) {
    const last = past.findLast((event) => switches(event, id));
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

/** `page` has the grid, the events and what is chosen, and takes each `change`. */
export function disturbances(page) {
  const { grid, card } = page;
  const required = (value, more) => number(value, { required: true, ...more });
  const at = required(FIRST_EVENT_S, { min: 0 });
  const [lasting, reactance] = [required(100, { min: 1 }), required(0, { min: 0 })];
  const [active, reactive] = [required(20), required(0)];
  const [switcher, forBus] = [button("Trip branch", () => toggle(page.branch)), stack()];
  const later = (at_s, by_s) => Number((at_s + by_s).toFixed(6));
  let shown;

  /** The next event comes with the last of these, or with a fault's clearing. */
  function followOn(events) {
    at.value = events.length
      ? Math.max(...events.map((event) => event.clear_s ?? event.at_s))
      : FIRST_EVENT_S;
  }

  function add(inputs, make) {
    if (![at, ...inputs].every((input) => input.reportValidity())) return;
    const [at_s, ...values] = [at, ...inputs].map((input) => Number(input.value));
    const event = { at_s, ...make(at_s, ...values) };
    followOn([event]);
    const events = [...page.events, event].sort((a, b) => a.at_s - b.at_s);
    page.change({ events, time_s: event.at_s });
  }

  const endsOpen = (id) =>
    switchingAt({ ...grid, branches: page.branchesAtStart }, page.events, Infinity).open.has(id);

  /** Trips a branch, or closes an open one. That comes after its last switching. */
  function toggle(branch) {
    const times = page.events.filter((event) => switches(event, branch)).map((event) => event.at_s);
    const last_s = Math.max(...times);
    add([], (at_s) => ({
      type: endsOpen(branch) ? "close_branch" : "trip_branch",
      branch,
      at_s: at_s > last_s ? at_s : later(last_s, DEAD_TIME_S),
    }));
  }

  function show() {
    const { bus, branch } = page;
    switcher.disabled = !branch;
    switcher.textContent = endsOpen(branch) ? "Close branch" : "Trip branch";
    if (shown === (shown = bus)) return;
    if (!bus) return fill(forBus);
    const kind = grid.bus_kinds[grid.bus_rows[bus]];
    const ideal = kind === "slack" || (kind === "source" && holdsItsBus(grid, card, bus));
    if (!reactance.dataset.typed) reactance.value = ideal ? 0.2 : 0;
    const fault = (at_s, ms, x_pu) => ({
      type: "fault",
      bus,
      clear_s: later(at_s, ms / 1000),
      x_pu,
    });
    const step = (_, dp_mw, dq_mvar) => ({ type: "load_step", bus, dp_mw, dq_mvar });
    const units = unitsAt(grid, bus).filter(({ id }) => !grid.units_out?.includes(id));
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
        units.length > 0 &&
          button("Trip source", () => add([], () => ({ type: "trip_source", bus }))),
        card.isGrid && units.length > 1 && units.map(tripUnit),
      ),
    );
  }

  reactance.oninput = () => (reactance.dataset.typed = "yes");
  followOn(page.events);
  return {
    general: field("Next event at (s)", at),
    forBranch: switcher,
    forBus,
    toggle,
    show,
    followOn,
  };
}
