// One scenario's voltages, frequencies and rotor angles, and how far they can be trusted.

import { post } from "../api.js";
import { hasMachines, hasSimulator } from "./catalog.js";
import { chart } from "./chart.js";
import { h, list, notice, quiet } from "./dom.js";
import { plain } from "./messages.js";
import { NONE, percent, rounded, tiny } from "./words.js";

const MOST_LINES = 40;
const DEEP_PU = 0.6;
const LEAST_OFFSET_MW = 0.5;
const STOPS = {
  islanded: "The grid splits",
  no_solution: "The network equations have no solution",
  diverged: "The run diverges",
};

/** From the model; `simulated()` then asks the simulator, or is null if that is not its truth. */
export async function rollOut({ version, card, scenario, t_end_s, buses, accept_assumed }, signal) {
  const steps_s = [0.001, 0.002, 0.005, 0.01, 0.02, 0.025, 0.05, 0.1, 0.2];
  const dt_s =
    steps_s.find((step) => t_end_s / step <= (buses > 100 ? 400 : 1000)) ?? t_end_s / 400;
  const outputs = hasMachines(card) ? ["sources", "units"] : ["sources"];
  const precision = buses > 100 ? "single" : "double"; // seven digits halve a large reply
  const request = { t_end_s, dt_s, scenarios: [scenario], outputs, precision, accept_assumed };
  const ask = async (route, target) =>
    curvesOf(await post(route, { ...target, ...request }, signal));
  if (card.isGrid) return { model: await ask("v1/simulations", { grid: card.grid }) };
  const comparable = hasSimulator(card) && !scenario.history;
  return {
    model: await ask("v1/rollouts", { model: version, fine: true }),
    simulated: comparable ? () => ask("v1/simulations", { grid: card.grid }) : null,
  };
}

function curvesOf({ time_s, bus_ids, source_buses, unit_ids = [], rollouts: [rollout] }) {
  const { re, im } = rollout.voltages;
  const magnitude = (t, k) => (re[t][k] == null ? null : Math.hypot(re[t][k], im[t][k]));
  return {
    ...rollout,
    time_s,
    vm: new Map(bus_ids.map((bus, k) => [bus, time_s.map((_, t) => magnitude(t, k))])),
    hz: new Map(
      source_buses.map((bus, k) => [bus, rollout.sources.frequency_hz.map((all) => all[k])]),
    ),
    start_mw: new Map(source_buses.map((bus, k) => [bus, rollout.sources.p_mw[0][k]])),
    degree: rotorAngles(unit_ids, rollout.units?.rotor_angle_degree),
  };
}

/** By machine, less the mean of those that run: all turn together while the frequency is off. */
function rotorAngles(ids, series = []) {
  const machines = [...ids.keys()].filter((k) => series.some((all) => all[k] != null));
  const relative = series.map((all) => {
    const known = all.filter((angle) => angle != null);
    // One machine alone swings against the infinite bus.
    const mean = machines.length > 1 ? known.reduce((a, b) => a + b, 0) / known.length : 0;
    return all.map((angle) => (angle == null ? null : angle - mean));
  });
  return new Map(machines.map((k) => [ids[k], relative.map((all) => all[k])]));
}

/**
 * Each curve that is the lowest or the highest at some time, so that those left out lie between,
 * and then more. Those that move most come first.
 */
function outermost(curves, samples) {
  const [all, shown] = [[...curves], new Set()];
  for (let t = 0; t < samples; t++) {
    // A dead bus is at 0, and must not hide the lowest live one.
    const live = all.filter(([, values]) => values[t]);
    for (const sign of live.length ? [-1, 1] : []) {
      const [id] = live.reduce((one, other) =>
        sign * other[1][t] > sign * one[1][t] ? other : one,
      );
      shown.add(id);
    }
  }
  const move = (values) => {
    const known = values.filter((value) => value != null);
    return known.length && Math.max(...known) - Math.min(...known);
  };
  const moves = new Map(all.map(([id, values]) => [id, move(values)]));
  const ids = [...curves.keys()].sort((a, b) => moves.get(b) - moves.get(a));
  for (const id of ids) if (shown.size < MOST_LINES) shown.add(id);
  return ids.filter((id) => shown.has(id));
}

/** It starts at the first event, and anew as each fault clears. */
function envelopeAt(time_s, points, events, faults) {
  if (faults.some(([from, to]) => from <= time_s && time_s < to)) return null;
  const first_s = events.length ? Math.min(...events.map(({ at_s }) => at_s)) : 0;
  const cleared_s = faults.map(([, to]) => to).filter((to) => to <= time_s);
  const since_s = time_s - Math.max(first_s, ...cleared_s);
  const k = points.findLastIndex(({ after_s }) => after_s <= since_s);
  const [last, next] = [points[k], points[k + 1]];
  if (!last || !next) return last?.vm_pu ?? null;
  const share = (since_s - last.after_s) / (next.after_s - last.after_s);
  return last.vm_pu + share * (next.vm_pu - last.vm_pu);
}

/**
 * The charts. `focus` names the bus, source and unit that the user chose, and `worst` those that
 * decide the verdict. `truth` may also be the error that kept the simulator's curves away.
 */
export function traceCharts({
  model,
  truth,
  events,
  names,
  limits = {},
  limitBuses = {},
  envelope = [],
  band = [],
  focus = {},
  worst = {},
}) {
  const spans = events
    .filter((event) => event.type === "fault")
    .map((fault) => [fault.at_s, fault.clear_s]);
  const one = (key, title, yLabel, unit, noun, limited) => {
    const shown = outermost(model[key], model.time_s.length);
    const [bus, ...stressed] = new Set([focus[key], worst[key]].filter((id) => model[key].has(id)));
    const main = bus ?? shown[0];
    const others = shown.filter((other) => other !== main && !stressed.includes(other));
    const named = (id) =>
      `${noun} ${key === "degree" ? names.unit(id) : names.bus(id)}${id === worst[key] ? " (worst)" : ""}`;
    const label = shown.length < model[key].size ? `${others.length} outermost others` : "Others";
    const lines = others.map((other, k) => ({
      values: model[key].get(other),
      style: "trace",
      label: !k && label,
    }));
    for (const id of stressed)
      lines.push({ values: model[key].get(id), style: "worst", label: named(id) });
    lines.push({ values: model[key].get(main), style: "accent", label: named(main) });
    // A model has one unit for a whole plant, so the simulator's may be others.
    if (truth?.[key]?.size === model[key].size && truth[key].has(main))
      lines.push({ values: truth[key].get(main), style: "second", label: "Simulator" });
    if (key === "vm" && envelope.length) {
      const values = model.time_s.map((time_s) => envelopeAt(time_s, envelope, events, spans));
      lines.push({ values, style: "bad", label: "Envelope" });
    }
    const where = (name) => (limitBuses[name] ? ` at bus ${limitBuses[name]}` : "");
    const levels = limited
      .filter((name) => name in limits)
      .map((name) => ({
        value: limits[name],
        label: `limit ${limits[name]} ${unit}${where(name)}`,
      }));
    const clear = (value) => levels.every((level) => Math.abs(level.value - value) > 0.03);
    if (key === "vm")
      levels.push(
        ...band.filter(clear).map((value) => ({ value, label: `recovered at ${value} pu` })),
      );
    // A short circuit or a dead bus would flatten all else, so those run off the bottom.
    const faulted = (time) => spans.some(([from, to]) => from <= time && time < to);
    const deep = lines.some(({ values }) =>
      values.some((value, t) => value < DEEP_PU && faulted(model.time_s[t])),
    );
    const scaleTo = (value, time) => value > 0 && !(deep && faulted(time));
    return chart({
      title,
      xLabel: "Time (s)",
      yLabel,
      x: model.time_s,
      lines,
      limits: levels,
      spans,
      scaleTo: key === "degree" ? undefined : scaleTo,
    });
  };
  if (model.stopped_at_s === 0) return [];
  const fromMean = model.degree.size > 1 ? " from the mean" : "";
  return [
    one("vm", "Voltage", "Voltage (pu)", "pu", "Bus", ["vm_min_pu", "vm_max_pu"]),
    model.hz.size > 0 &&
      one("hz", "Frequency", "Frequency (Hz)", "Hz", "Source", [
        "frequency_min_hz",
        "frequency_max_hz",
      ]),
    model.degree.size > 0 && one("degree", "Rotor angle", `Angle${fromMean} (°)`, "°", "Unit", []),
  ].filter(Boolean);
}

/** What must be read before the curves, apart from the reasons that a verdict has already given. */
export function trustWarnings(model, truth, card, names, alreadySaid = []) {
  const stop = (run) => `${STOPS[run.status]} at ${rounded(run.stopped_at_s)} s.`;
  const lead = (words) => h("strong", {}, words, " ");
  // A verdict's reasons also have names, in brackets.
  const bare = (text) => text?.replace(/ \([^)]*\)/g, "");
  const isNew = (text) => !alreadySaid.map(bare).includes(bare(text));
  const unsaid = model.trust.reasons.filter(isNew);
  const failed = truth instanceof Error;
  return [
    model.status !== "ok" &&
      notice("bad", lead(stop(model)), isNew(model.detail) && plain(model.detail)),
    model.dead_buses.length > 0 &&
      notice(
        "warn",
        lead("Cut off from every source:"),
        `bus ${model.dead_buses.map(names.bus).join(", ")}.`,
      ),
    model.trust.level === "outside" &&
      notice(
        "warn",
        lead("Do not rely on these curves."),
        !card.dynamics_assumed && "The model is outside what it was validated on.",
        list(unsaid.map((reason) => plain(reason))),
      ),
    model.start_offset_mw >= LEAST_OFFSET_MW &&
      notice(
        "",
        lead(`The start is up to ${rounded(model.start_offset_mw)} MW from the set points.`),
        "The sources move back by that much. To start from another dispatch, use a snapshot.",
      ),
    failed && notice("warn", lead("No simulator curve."), truth.message),
    truth?.vm &&
      truth.status !== model.status &&
      notice(
        "warn",
        lead("The simulator disagrees."),
        truth.status === "ok" ? "It runs to the end." : stop(truth),
      ),
  ];
}

/** How accurate the curves are, which says nothing of whether the grid is secure. */
export function trustNotes(model, truth, card) {
  return (
    model.stopped_at_s !== 0 &&
    quiet(
      model.trust.level === "inside" &&
        (card.isGrid
          ? "Simulated from the grid's own devices. "
          : "The run is inside what the model was validated on. "),
      model.trust.error_estimate != null &&
        `Estimated error: up to ${percent(model.trust.error_estimate)} of the disturbance's effect. `,
      `Network residual ${tiny(model.max_residual_pu)} pu. `,
      truth?.vm && `Largest difference from the simulator ${largestGap(model.vm, truth.vm)} pu. `,
      model.load_break_at_s != null &&
        `From ${rounded(model.load_break_at_s)} s, a sagging load acts as an impedance. `,
      !hasSimulator(card) &&
        `It learned from the recordings “${card.dataset}”, so there is no simulator to compare with. `,
      hasSimulator(card) && card.dynamics_assumed && "The sources' dynamics are assumed defaults.",
    )
  );
}

function largestGap(ours, theirs) {
  let gap = -1;
  for (const [bus, values] of ours) {
    theirs.get(bus)?.forEach((other, t) => {
      if (other != null && values[t] != null) gap = Math.max(gap, Math.abs(other - values[t]));
    });
  }
  return gap < 0 ? NONE : tiny(gap);
}
