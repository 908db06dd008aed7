// A study's row for one scenario: its verdict, the reasons and the figures.

import { h, list, notice, quiet, table } from "./dom.js";
import { plain } from "./messages.js";
import { modeTable } from "./modes.js";
import { FIGURES, NONE, fixed, percent } from "./words.js";

const VERDICTS = {
  insecure: ["bad", "✕ Insecure."],
  unsure: ["warn", "? Unsure."],
  secure: ["good", "✓ Secure."],
};

export function verdictWords({ verdict, reasons }, t_end_s) {
  const [tone, word] = VERDICTS[verdict];
  const node = notice(
    tone,
    h("strong", {}, word, " "),
    list(reasons.map((reason) => plain(reason))) || `No limit is broken within ${t_end_s} s.`,
  );
  return Object.assign(node, { role: "status", ariaLabel: "Verdict" });
}

/** Those that applied to a row. With limits by voltage level, they are its worst buses' own. */
export function limitsOf(row, limits) {
  const own = { vm_min_pu: row.vm_min_limit_pu, vm_max_pu: row.vm_max_limit_pu };
  return { ...limits, ...Object.fromEntries(Object.entries(own).filter(([, pu]) => pu != null)) };
}

/** Whether the truth may lie past the limit. */
function isClose(row, name, limit) {
  const [{ sign }, [low, high]] = [FIGURES[name], row.ranges[name] ?? []];
  return limit != null && sign * ((sign > 0 ? (high ?? Infinity) : (low ?? -Infinity)) - limit) > 0;
}

/** A figure, marked if it breaks its limit or may do so. */
export function reading(row, name, limit) {
  const { digits } = FIGURES[name];
  const [low, high] = row.ranges[name] ?? [];
  const text =
    row[name] == null && low != null && high == null
      ? `> ${fixed(low, digits)}`
      : fixed(row[name], digits);
  if (row.broken.includes(name)) return h("strong", { class: "bad" }, `! ${text}`);
  const close = text !== NONE && isClose(row, name, limit);
  return close ? h("strong", { class: "warn" }, `? ${text}`) : text;
}

export function figureTable(row, general, names) {
  const limits = limitsOf(row, general);
  const place = (name) => {
    const [bus, branch, at_s] = ["bus", "branch", "at_s"].map(
      (part) => row[`${FIGURES[name].stem}_${part}`],
    );
    if (branch != null) return `Branch ${names.branch(branch)}`;
    return bus == null ? "" : `Bus ${names.bus(bus)}, ${fixed(at_s, 2)}\u00a0s`;
  };
  const figures = Object.keys(FIGURES).filter((name) => row[name] != null || name in limits);
  const columns = [
    ["Figure", (name) => `${FIGURES[name].words} (${FIGURES[name].unit})`, "unbroken"],
    ["Value", (name) => reading(row, name, limits[name]), "number"],
    [
      "Limit",
      (name) => (name in limits ? `${FIGURES[name].sign > 0 ? "≤" : "≥"} ${limits[name]}` : ""),
      "number",
    ],
    ["Where and when", place, "apart"],
  ];
  return [
    row.vm_min_pu != null && table("Figures", columns, figures, { kind: "dense" }),
    row.mode && [
      h("h3", {}, "Least damped mode after the events"),
      modeTable("Mode after the events", [row.mode]),
    ],
    quiet(
      `This scenario's margin is ${percent(row.error_share)} of each move.`,
      row.events.some(({ type }) => type === "fault") &&
        " The dip that a fault explains while it lasts does not count.",
    ),
  ];
}

/** What the charts need of a verdict: its limits, and the buses that come closest to them. */
export function marksOf(row, { limits: general, measures, recovery_envelope, voltage_levels }) {
  const limits = limitsOf(row, general);
  // Broken limits come first, and then those within the error.
  const rank = (name) => (row.broken.includes(name) ? 2 : isClose(row, name, limits[name]) ? 1 : 0);
  const past = (name) =>
    name in limits ? FIGURES[name].sign * (row[name] - limits[name]) : -Infinity;
  const worst = (low, high, ...over_time) => {
    const extreme = past(high) > past(low) ? high : low;
    const name = over_time.reduce((one, other) => (rank(other) > rank(one) ? other : one), extreme);
    return row[`${FIGURES[name].stem}_bus`];
  };
  return {
    limits,
    limitBuses: voltage_levels?.length
      ? { vm_min_pu: row.vm_min_bus, vm_max_pu: row.vm_max_bus }
      : {},
    envelope: recovery_envelope ?? [],
    band: "recovery_s" in limits ? measures.recovery_band_pu : [],
    worst: {
      vm: worst("vm_min_pu", "vm_max_pu", "envelope_margin_pu", "recovery_s"),
      hz: worst("frequency_min_hz", "frequency_max_hz", "rocof_hz_per_s"),
    },
  };
}
