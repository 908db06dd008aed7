// One scenario at a time: click the grid, and see what follows.

import { go, link, remember } from "../address.js";
import { get, latest, path } from "../api.js";
import { gridCard, gridModels, optionsOf, pick, usualEnd } from "../parts/catalog.js";
import { Diagram } from "../parts/diagram.js";
import { bar, empty, fill, h, load, notice, panel, row, stack } from "../parts/dom.js";
import { action, button, check, checkbox, field, number, select } from "../parts/forms.js";
import { rollOut, traceCharts, trustWords } from "../parts/traces.js";
import { eventWords } from "../parts/words.js";
import { disturbances, switchingAt } from "./disturbances.js";

export async function whatIfView(state, signal) {
  const choices = await gridModels(signal);
  const chosen = pick(choices, state.model);
  if (!chosen) {
    const why = `There is no model of a grid called ${state.model}. `;
    return notice("warn", why, h("a", { href: link("models") }, "See the models"));
  }
  const { version, card: listed } = choices.get(chosen);
  const grid = await get(path`v1/grids/${listed.grid}`, signal);
  const card = listed.isGrid ? gridCard(grid) : listed;
  const models = select(optionsOf(choices), chosen);
  // Every change notes its horizon, so an address without one has not been worked on.
  const untouched = !state.events && !state.t_end_s;
  const opening =
    untouched && version.startsWith("ieee39-machines@") ? clearedFault(grid, "16", "17") : {};
  const page = new WhatIf(grid, version, card, { ...opening, ...state }, signal);
  models.onchange = () => {
    const sameGrid = choices.get(models.value).card.grid === card.grid;
    go("what-if", { model: models.value, events: sameGrid ? JSON.stringify(page.events) : null });
  };
  return page.build(field("Model", models));
}

/** The address's state for a fault at one end of a line, which then trips. */
function clearedFault(grid, bus, other) {
  const line = grid.branches.find((each) =>
    [bus, other].every((end) => [each.from_bus, each.to_bus].includes(end)),
  );
  if (!line) return {};
  const [at_s, clear_s] = [0.5, 0.6];
  const events = [
    { type: "fault", at_s, clear_s, bus },
    { type: "trip_branch", at_s: clear_s, branch: line.id },
  ];
  return { events: JSON.stringify(events), t: at_s };
}

function eventsIn(text = "[]") {
  try {
    const events = JSON.parse(text);
    if (events.every((event) => typeof event.type === "string")) return events;
  } catch {
    // Said below, whatever is wrong with it.
  }
  throw new Error(
    "This link's events cannot be read; it may have been cut short. Open What-if to start afresh.",
  );
}

class WhatIf {
  charts = [];

  constructor(grid, version, card, state, signal) {
    Object.assign(this, {
      grid,
      version,
      card,
      events: eventsIn(state.events),
      next: latest(signal),
    });
    this.bus = grid.bus_ids.includes(state.bus) ? state.bus : undefined;
    this.time_s = Number(state.t) || 0;
    this.end = number(Number(state.t_end_s) || usualEnd(card), {
      min: 0.1,
      max: 120,
      required: true,
    });
    this.accept = checkbox();
    this.slider = h("input", {
      type: "range",
      class: "grow",
      min: 0,
      max: 0,
      "aria-label": "Time",
    });
    [this.clock, this.eventList, this.answer] = [h("output", { class: "clock" }), stack(), stack()];
    this.editor = disturbances(grid, card, {
      events: () => this.events,
      onEvents: (events, at_s) => this.change(events, at_s),
      onBus: (bus) => this.choose(bus),
    });
    this.diagram = new Diagram(grid, {
      onBus: (bus) => this.choose(bus),
      onBranch: this.editor.toggle,
    });
  }

  build(modelField) {
    const copied = stack();
    const copy = async () => {
      // Browsers give the clipboard to secure pages only.
      const done = await navigator.clipboard?.writeText(location.href).then(
        () => true,
        () => false,
      );
      return notice(
        "",
        done ? "The link is copied. It holds no key." : `Copy this link: ${location.href}`,
      );
    };
    this.end.onchange = () => this.end.reportValidity() && this.change(this.events);
    this.accept.onchange = () => this.change(this.events);
    this.slider.oninput = () => this.showTime(this.model.time_s[this.slider.value]);
    this.slider.onchange = () => remember({ t: this.time_s });
    this.editor.show(this.bus);
    this.change(this.events);
    return h(
      "div",
      { class: "split" },
      stack(
        h(
          "section",
          { class: "panel", "aria-label": "Grid" },
          row(
            modelField,
            field("Run for (s)", this.end),
            this.card.dynamics_assumed && check("Accept assumed dynamics", this.accept),
            h("span", { class: "grow" }),
            action("Copy link", copied, copy),
          ),
          copied,
          this.diagram.node,
          bar(h("span", { class: "quiet" }, "Time"), this.slider, this.clock),
          this.diagram.controls(),
        ),
        h("section", { class: "panel", "aria-label": "Disturb" }, this.editor.node),
      ),
      stack(panel("Events", this.eventList), panel("Response", this.answer)),
    );
  }

  choose(bus) {
    this.bus = bus;
    remember({ bus });
    this.editor.show(bus);
    if (bus) this.diagram.reveal(bus);
    if (this.model) fill(this.answer, this.response());
    this.showTime(this.time_s);
  }

  change(events, at_s = this.time_s) {
    const [signal, t_end_s] = [this.next(), Number(this.end.value)];
    // Nothing of the last answer may stay on the diagram, as if it were this one's.
    Object.assign(this, { events, model: null, truth: null });
    remember({
      model: this.version,
      events: events.length ? JSON.stringify(events) : null,
      t_end_s,
      t: at_s,
    });
    this.listEvents();
    this.showTime(at_s);
    load(this.answer, signal, async () => {
      const { version, card, grid } = this;
      const [buses, accept_assumed] = [grid.bus_ids.length, this.accept.checked];
      const { model, simulated } = await rollOut(
        { version, card, scenario: { events }, t_end_s, buses, accept_assumed },
        signal,
      );
      signal.throwIfAborted();
      this.model = model;
      simulated?.()
        .catch((error) => error)
        .then((truth) => {
          if (signal.aborted) return;
          this.truth = truth;
          fill(this.answer, this.response());
        });
      return this.response();
    });
  }

  listEvents() {
    const without = (event) => this.change(this.events.filter((other) => other !== event));
    const line = (event) =>
      bar(
        h("span", { class: "grow" }, eventWords(event)),
        button("Remove", () => without(event), {
          class: "plain",
          "aria-label": `Remove ${eventWords(event)}`,
        }),
      );
    const none = empty("None yet. Click a line to trip it, or a bus to fault it or step its load.");
    fill(this.eventList, this.events.length ? this.events.map(line) : none);
  }

  response() {
    const { model, truth, events, bus } = this;
    const unit = [...model.degree.keys()].find((id) => id.startsWith(`${bus}:`));
    this.charts = traceCharts({
      model,
      truth: truth?.vm && truth,
      events,
      focus: { vm: bus, hz: bus, degree: unit },
      height: 230,
    });
    this.showTime(this.time_s);
    return [trustWords(model, truth, this.card), this.charts];
  }

  showTime(time_s) {
    const times = this.model?.time_s ?? [time_s];
    const index = times.findIndex((time, k) => time >= time_s - 1e-9 || k === times.length - 1);
    this.time_s = times[index];
    Object.assign(this.slider, { max: times.length - 1, value: index, disabled: !this.model });
    this.slider.ariaValueText = this.clock.textContent = `${this.time_s.toFixed(3)} s`;
    for (const chart of this.charts) chart.mark(index);
    const vm = (bus) => this.model?.vm.get(bus)?.[index];
    this.diagram.show({
      vm,
      chosen: this.bus,
      ...switchingAt(this.grid, this.events, this.time_s),
    });
  }
}
