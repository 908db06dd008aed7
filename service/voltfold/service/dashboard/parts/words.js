// Numbers, times and events as people read them.

import { namesOf } from "./names.js";

export const NONE = "–";
export const LATEST = "@latest";
export const fixed = (value, digits) => (value == null ? NONE : value.toFixed(digits));
export const count = (value) => value.toLocaleString("en");
export const rounded = (value, digits = 3) => String(Number(value.toPrecision(digits)));
export const percent = (share) =>
  share == null ? NONE : `${rounded(100 * share, share < 0.1 ? 2 : 3)}%`;
export const tiny = (value) => (value == null ? NONE : value === 0 ? "0" : value.toExponential(1));

export function duration(seconds) {
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, size] = units.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.round(seconds / size)} ${unit}`;
}

export const age = (iso) => duration(Math.max(0, Date.now() - Date.parse(iso)) / 1000);

const LOCAL = new Intl.DateTimeFormat("en-GB", {
  year: "numeric",
  ...Object.fromEntries(["month", "day", "hour", "minute"].map((part) => [part, "2-digit"])),
  timeZoneName: "short",
});

/** In the browser's time zone. */
export function moment(iso) {
  if (!iso) return NONE;
  const parts = LOCAL.formatToParts(new Date(iso)).map(({ type, value }) => [type, value]);
  const { year, month, day, hour, minute, timeZoneName } = Object.fromEntries(parts);
  return `${year}-${month}-${day} ${hour}:${minute} ${timeZoneName}`;
}

/** By name in a study's rows and limits. `sign` is 1 where higher is worse. */
export const FIGURES = {
  vm_min_pu: {
    words: "Lowest voltage",
    short: "V min",
    unit: "pu",
    digits: 3,
    stem: "vm_min",
    sign: -1,
  },
  vm_max_pu: {
    words: "Highest voltage",
    short: "V max",
    unit: "pu",
    digits: 3,
    stem: "vm_max",
    sign: 1,
  },
  recovery_s: {
    words: "Time to recover",
    short: "Recovery",
    unit: "s",
    digits: 2,
    stem: "recovery",
    sign: 1,
  },
  frequency_min_hz: {
    words: "Frequency nadir",
    short: "f min",
    unit: "Hz",
    digits: 3,
    stem: "frequency_min",
    sign: -1,
  },
  frequency_max_hz: {
    words: "Frequency peak",
    short: "f max",
    unit: "Hz",
    digits: 3,
    stem: "frequency_max",
    sign: 1,
  },
  rocof_hz_per_s: {
    words: "RoCoF",
    short: "RoCoF",
    unit: "Hz/s",
    digits: 2,
    stem: "rocof",
    sign: 1,
  },
  angle_spread_degree: {
    words: "Angle spread",
    short: "Spread",
    unit: "°",
    digits: 1,
    stem: "angle_spread",
    sign: 1,
  },
  damping_percent: {
    words: "Damping",
    short: "Damping",
    unit: "%",
    digits: 1,
    stem: "damping",
    sign: -1,
  },
  settling_s: {
    words: "Settling time",
    short: "Settling",
    unit: "s",
    digits: 2,
    stem: "settling",
    sign: 1,
  },
  envelope_margin_pu: {
    words: "Above the envelope",
    short: "Envelope",
    unit: "pu",
    digits: 3,
    stem: "envelope",
    sign: -1,
  },
  loading_percent: {
    words: "Branch loading",
    short: "Loading",
    unit: "%",
    digits: 1,
    stem: "loading",
    sign: 1,
  },
  mode_damping_percent: {
    words: "Weakest mode",
    short: "Mode",
    unit: "%",
    digits: 1,
    stem: "mode",
    sign: -1,
  },
};

export const limitWords = (name, value) =>
  name in FIGURES
    ? `${FIGURES[name].sign > 0 ? "≤" : "≥"} ${value} ${FIGURES[name].unit}`
    : JSON.stringify(value);

export function eventWords(event, names = namesOf()) {
  const [bus, unit] = [() => names.bus(event.bus), () => names.unit(`${event.bus}:${event.unit}`)];
  const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value ?? 0)}`;
  const what = {
    trip_branch: () => `Trip branch ${names.branch(event.branch)}`,
    close_branch: () => `Close branch ${names.branch(event.branch)}`,
    trip_source: () => (event.unit ? `Trip unit ${unit()}` : `Trip the source at bus ${bus()}`),
    load_step: () =>
      `Load ${signed(event.dp_mw)} MW, ${signed(event.dq_mvar)} Mvar at bus ${bus()}`,
    setpoint_step: () =>
      `Set point ${signed(event.dp_mw)} MW at ` + (event.unit ? `unit ${unit()}` : `bus ${bus()}`),
    fault: () => {
      const through = Math.hypot(event.r_pu ?? 0, event.x_pu ?? 0);
      const kind = through ? `Fault through ${rounded(through)} pu` : "Bolted fault";
      return `${kind} at bus ${bus()} for ${rounded(1000 * (event.clear_s - event.at_s))} ms`;
    },
  }[event.type];
  return `${event.at_s} s: ${what?.() ?? event.type}`;
}

export function jobWords(request) {
  const { kind, model, grid, dataset, system, start_from } = request;
  if (kind === "train" && start_from) return `Retrain ${model} from ${start_from}`;
  if (kind === "train")
    return `Train ${model} on ${dataset ? `the recordings ${dataset}` : grid ? `simulated runs of ${grid}` : system}`;
  if (kind !== "study") return `${kind[0].toUpperCase()}${kind.slice(1)} ${model ?? ""}`;
  return `${setWords(request)} study of ${model ?? `the grid ${grid}`}${pointWords(request)}`;
}

function setWords({
  redispatch,
  transfer,
  monte_carlo,
  scenarios,
  contingency_list,
  contingencies,
}) {
  if (redispatch || transfer) return redispatch ? "Redispatch" : "Transfer";
  if (monte_carlo) return "Monte Carlo";
  if (scenarios || contingency_list) return "Own-list";
  return { "n-2": "N-2", faults: "Fault" }[contingencies] ?? "N-1";
}

function pointWords({ snapshot, snapshots, dispatch }) {
  const several = snapshots?.left_out ?? snapshots?.length;
  const one = snapshot ?? snapshots?.[0];
  const where =
    several > 1 ? `${count(several)} snapshots` : one === LATEST ? "the newest snapshot" : one;
  return `${where ? ` at ${where}` : ""}${dispatch ? ", redispatched" : ""}`;
}
