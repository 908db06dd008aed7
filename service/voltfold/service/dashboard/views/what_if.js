// One scenario at a time: click the grid, and see what follows.

import { current, go, link, remember, written } from "../address.js";
import { get, latest, path, post } from "../api.js";
import {
  errorWarning,
  gridCard,
  gridModels,
  optionsOf,
  pick,
  subjectOf,
  usualEnd,
} from "../parts/catalog.js";
import { Diagram } from "../parts/diagram.js";
import { bar, empty, fill, h, load, notice, panel, row, stack } from "../parts/dom.js";
import { action, button, check, checkbox, field, number, select } from "../parts/forms.js";
import { limitFields } from "../parts/limits.js";
import { namesOf } from "../parts/names.js";
import { rollOut, traceCharts, trustNotes, trustWarnings } from "../parts/traces.js";
import { figureTable, marksOf, verdictWords } from "../parts/verdict.js";
import { eventWords } from "../parts/words.js";
import { balanceWords, changesOf, switchedBy } from "./dispatch.js";
import { dispatchEditor } from "./dispatch_editor.js";
import { disturbances, switchingAt } from "./disturbances.js";
import { snapshotSelect, snapshotUrl, storeForm } from "./snapshots.js";

export async function whatIfView(state, signal) {
  const choices = await gridModels(signal);
  const chosen = pick(choices, state.model);
  if (!chosen) {
    const why = `There is no model of a grid called ${state.model}. `;
    return notice("warn", why, h("a", { href: link("models") }, "See the models"));
  }
  const { version, card: listed } = choices.get(chosen);
  const { grid: name } = listed;
  const grid = await get(
    state.snapshot ? snapshotUrl(name, state.snapshot) : path`v1/grids/${name}`,
    signal,
  );
  const snapshot = state.snapshot ? grid.name : undefined; // by its name, if it is `@latest`
  const card = listed.isGrid ? gridCard({ ...grid, name }) : listed;
  const [models, snapshots] = [
    select(optionsOf(choices), chosen),
    await snapshotSelect(name, snapshot, signal),
  ];
  // Every change notes its horizon, so an address without one has not been worked on.
  const untouched = !state.events && !state.t_end_s && !snapshot;
  const opening =
    untouched && version.startsWith("ieee39-machines@") ? clearedFault(grid, "3", "18") : {};
  const page = new WhatIf(grid, version, card, { ...opening, ...state, snapshot }, signal);
  models.onchange = () => {
    const { card: other } = choices.get(models.value);
    const kept = other.grid === name ? current().state : {};
    // Another model may vouch for another length of run.
    const t_end_s = Number(kept.t_end_s) === usualEnd(card) ? usualEnd(other) : kept.t_end_s;
    go(link("what-if", { ...kept, t_end_s, model: models.value }));
  };
  snapshots.onchange = () => go(link("what-if", { ...current().state, snapshot: snapshots.value }));
  return page.build([field("Model", models), field("Snapshot", snapshots)]);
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
  return { events: JSON.stringify(events), t: clear_s };
}

/** The parts of an address that are JSON. */
function parsed({ events = "[]", dispatch = "{}", criteria = "{}" }) {
  try {
    const parts = [events, dispatch, criteria].map((text) => JSON.parse(text));
    const isObject = (part) => part?.constructor === Object;
    if (parts[0].every((event) => typeof event.type === "string") && parts.slice(1).every(isObject))
      return parts;
  } catch {
    // Said below, whatever is wrong with it.
  }
  throw new Error(
    "This link cannot be read; it may have been cut short. Open What-if to start afresh.",
  );
}

const removable = (words, remove) =>
  bar(
    h("span", { class: "grow" }, words),
    button("Remove", remove, { class: "plain", "aria-label": `Remove ${words}` }),
  );

class WhatIf {
  charts = [];

  /** `grid` is at the snapshot, if there is one. */
  constructor(grid, version, card, state, signal) {
    const [events, dispatch, criteria] = parsed(state);
    const names = namesOf(grid);
    Object.assign(this, { grid, names, version, card, events, dispatch, next: latest(signal) });
    this.snapshot = state.snapshot;
    this.bus = grid.bus_ids.find((id) => id === state.bus);
    this.branch = grid.branches.find(({ id }) => id === state.branch)?.id;
    this.time_s = Number(state.t) || 0;
    this.end = number(Number(state.t_end_s) || usualEnd(card), {
      min: 0.1,
      max: 120,
      required: true,
    });
    this.accept = checkbox(Boolean(state.accept));
    this.mode = checkbox(Boolean(state.mode));
    this.limits = limitFields(criteria, () => this.change());
    this.slider = h("input", {
      type: "range",
      class: "grow",
      min: 0,
      max: 0,
      "aria-label": "Time",
    });
    this.clock = h("output", { class: "clock" });
    [this.eventList, this.changeList, this.balance, this.answer] = [
      stack(),
      stack(),
      stack(),
      stack(),
    ];
    this.changePanel = panel(
      "Changes to the operating point",
      this.changeList,
      this.balance,
      storeForm(
        card.grid,
        () => ({ snapshot: this.snapshot, dispatch: this.dispatch }),
        (snapshot) => link("what-if", { ...this.state, snapshot, dispatch: null }),
      ),
    );
    this.editors = {
      Disturb: disturbances(this),
      "Edit the operating point": dispatchEditor(this),
    };
    this.buses = select([
      ["", "Choose…"],
      ...grid.bus_ids.map((id, k) => [id, `${names.bus(id)} (${grid.bus_kinds[k]})`]),
    ]);
    this.branches = select([
      ["", "Choose…"],
      ...grid.branches.map(({ id }) => [id, names.branch(id)]),
    ]);
    this.diagram = new Diagram(grid, names, {
      onBus: (bus) => this.choose({ bus }),
      onBranch: (branch) => {
        this.choose({ branch });
        this.editor.toggle(branch);
      },
    });
  }

  get state() {
    return {
      model: this.version,
      snapshot: this.snapshot,
      dispatch: written(this.dispatch),
      events: written(this.events),
      criteria: written(this.limits.criteria()),
      accept: this.accept.checked ? "yes" : null,
      mode: this.mode.checked ? "yes" : null,
      t_end_s: Number(this.end.value),
      t: this.time_s,
      bus: this.bus,
      branch: this.branch,
    };
  }

  /** As they are before the first event. */
  get branchesAtStart() {
    return switchedBy(this.dispatch, this.grid.branches);
  }

  build(subjectFields) {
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
    this.end.onchange = () => this.end.reportValidity() && this.change();
    this.accept.onchange = this.mode.onchange = () => this.change();
    this.slider.oninput = () => this.showTime(this.model.time_s[this.slider.value]);
    this.slider.onchange = () => remember(this.state);
    for (const [kind, list] of [
      ["bus", this.buses],
      ["branch", this.branches],
    ])
      list.onchange = () => {
        this.choose({ [kind]: list.value || undefined });
        this.diagram.reveal({ [kind]: list.value });
      };
    const editing = this.editingPanel();
    this.change();
    this.diagram.reveal({ bus: this.bus, branch: this.branch });
    return h(
      "div",
      { class: "split" },
      stack(
        h(
          "section",
          { class: "panel", "aria-label": "Grid" },
          row(
            subjectFields,
            field("Run for (s)", this.end),
            h("span", { class: "grow" }),
            action("Copy link", copied, copy),
          ),
          copied,
          this.diagram.node,
          bar(h("span", { class: "quiet" }, "Time"), this.slider, this.clock),
          this.diagram.controls(),
        ),
        editing,
        h("section", { class: "panel", "aria-label": "Limits" }, this.limits.node),
      ),
      stack(
        this.changePanel,
        panel("Events", this.eventList),
        panel(
          "Response",
          errorWarning(this.card),
          this.card.dynamics_assumed && check("Accept assumed dynamics", this.accept),
          this.answer,
          check("Find the least damped mode after the events", this.mode),
        ),
      ),
    );
  }

  /** The chosen bus and branch, and what a click does to them. */
  editingPanel() {
    const modes = Object.keys(this.editors).map((mode) => button(mode, () => use(mode)));
    const [shared, own] = [h("div", { class: "row" }), stack()];
    const lists = [field("Bus", this.buses), field("Branch", this.branches)];
    const use = (mode) => {
      this.editor = this.editors[mode];
      for (const each of modes) each.ariaPressed = String(each.textContent === mode);
      fill(shared, lists, this.editor.forBranch);
      fill(own, this.editor.forBus);
      for (const [name, { general }] of Object.entries(this.editors))
        general.hidden = name !== mode;
      this.showChosen();
    };
    use("Disturb");
    return h(
      "section",
      { class: "panel", "aria-label": "Edit" },
      row(
        modes,
        Object.values(this.editors).map(({ general }) => general),
      ),
      shared,
      own,
    );
  }

  showChosen() {
    [this.buses.value, this.branches.value] = [this.bus ?? "", this.branch ?? ""];
    this.editor.show();
  }

  /** A `bus`, a `branch`, or both. */
  choose(chosen) {
    Object.assign(this, chosen);
    remember(this.state);
    this.showChosen();
    if (this.model && "bus" in chosen) fill(this.answer, this.response());
    this.showTime(this.time_s);
  }

  /** Of `events`, `dispatch` and `time_s`. It then asks again, also after a change to a field. */
  change(changes) {
    const signal = this.next();
    // Nothing of the last answer may stay on the diagram, as if it were this one's.
    Object.assign(this, changes, { model: null, truth: null });
    remember(this.state);
    this.list();
    this.editor.show();
    this.showTime(this.time_s);
    load(this.answer, signal, () => this.ask(signal));
  }

  async ask(signal) {
    const { version, card, grid, events, snapshot } = this;
    const dispatch = written(this.dispatch) ? this.dispatch : undefined;
    const scenario = { events, snapshot, dispatch };
    const asked = { t_end_s: Number(this.end.value), accept_assumed: this.accept.checked };
    const modes = this.mode.checked ? { after_contingencies: true } : undefined;
    const judging = { ...subjectOf(version, card), ...asked, ...this.limits.criteria(), modes };
    const { recovery_envelope, voltage_levels } = judging.limits ?? {};
    const [{ model, simulated }, judged] = await Promise.all([
      rollOut({ version, card, scenario, buses: grid.bus_ids.length, ...asked }, signal),
      post("v1/verdicts", { ...judging, scenarios: [scenario] }, signal).catch((error) => error),
    ]);
    signal.throwIfAborted();
    Object.assign(this, {
      model,
      judged: Object.assign(judged, { recovery_envelope, voltage_levels }),
    });
    // The first sample comes after any event at that time.
    if (events.every((event) => event.at_s > 0))
      fill(this.balance, balanceWords(this.dispatch, grid, model.start_mw, this.names));
    simulated?.()
      .catch((error) => error)
      .then((truth) => {
        if (signal.aborted) return;
        this.truth = truth;
        fill(this.answer, this.response());
      });
    return this.response();
  }

  list() {
    const { events, names } = this;
    const line = (event) =>
      removable(eventWords(event, names), () => {
        this.editors.Disturb.followOn(events.filter((other) => other !== event));
        this.change({ events: events.filter((other) => other !== event) });
      });
    const none = empty("None yet. Click a line to trip it, or a bus to fault it or step its load.");
    fill(this.eventList, events.length ? events.map(line) : none);
    const changes = changesOf(this.dispatch, names);
    fill(
      this.changeList,
      changes.map(([words, dispatch]) => removable(words, () => this.change({ dispatch }))),
    );
    fill(this.balance);
    this.changePanel.hidden = !changes.length;
  }

  response() {
    const { model, truth, judged, events, bus, card, names } = this;
    const verdict = judged.rows?.[0];
    const unit = [...model.degree.keys()].find((id) => id.startsWith(`${bus}:`));
    this.charts = traceCharts({
      model,
      truth,
      events,
      names,
      focus: { vm: bus, hz: bus, degree: unit },
      ...(verdict && marksOf(verdict, judged)),
    });
    this.showTime(this.time_s);
    const again = button("Try again", () => this.change(), { class: "plain" });
    return [
      verdict
        ? verdictWords(verdict, judged.t_end_s)
        : notice("warn", h("strong", {}, "No verdict. "), judged.message, " ", again),
      trustWarnings(model, truth, card, names, verdict?.reasons),
      this.charts,
      verdict && figureTable(verdict, judged.limits, names),
      trustNotes(model, truth, card),
    ];
  }

  showTime(time_s) {
    const times = this.model?.time_s ?? [time_s];
    const index = times.findIndex((time, k) => time >= time_s - 1e-9 || k === times.length - 1);
    this.time_s = times[index];
    Object.assign(this.slider, { max: times.length - 1, value: index, disabled: !this.model });
    this.slider.ariaValueText = this.clock.textContent = `${this.time_s.toFixed(3)} s`;
    for (const chart of this.charts) chart.mark(index);
    this.diagram.show({
      vm: (bus) => this.model?.vm.get(bus)?.[index],
      bus: this.bus,
      branch: this.branch,
      ...switchingAt({ ...this.grid, branches: this.branchesAtStart }, this.events, this.time_s),
    });
  }
}
