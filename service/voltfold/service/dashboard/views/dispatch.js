// A dispatch, which is changes to an operating point: how one is edited, and what it says.

import { quiet } from "../parts/dom.js";
import { fieldWords } from "../parts/messages.js";
import { rounded } from "../parts/words.js";

const isEmpty = (value) =>
  value == null || (typeof value === "object" && Object.values(value).every(isEmpty));

/** A copy with these parts replaced. Empty ones go. */
export const withParts = (dispatch, parts) =>
  Object.fromEntries(
    Object.entries({ ...dispatch, ...parts }).filter(([, part]) => !isEmpty(part)),
  );

/** Sets one entry of `loads` or `sources`, or removes it. */
export const withEntry = (dispatch, part, id, entry) =>
  withParts(dispatch, { [part]: withParts(dispatch[part], { [id]: entry }) });

/** Adds an id to a list such as `branches_out`, or removes it. */
export function toggled(dispatch, part, id) {
  const ids = dispatch[part] ?? [];
  return withParts(dispatch, {
    [part]: ids.includes(id) ? ids.filter((own) => own !== id) : [...ids, id],
  });
}

export const switchedBy = ({ branches_out = [], branches_in = [] }, branches) =>
  branches.map((branch) => ({
    ...branch,
    in_service:
      branches_in.includes(branch.id) || (branch.in_service && !branches_out.includes(branch.id)),
  }));

/** For each change, its words and the dispatch without it. */
export function changesOf(dispatch, names) {
  const units = { p_mw: "MW", q_mvar: "Mvar", vm_pu: "pu" };
  const amounts = (entry) =>
    Object.keys(units)
      .filter((key) => entry[key] != null)
      .map((key) => `${rounded(entry[key], 6)} ${units[key]}`)
      .join(", ");
  const entries = {
    loads: (id, entry) => `The load at bus ${names.bus(id)} draws ${amounts(entry)}`,
    sources: (id, entry) => `Unit ${names.unit(id)} is set to ${amounts(entry)}`,
    shunts: (id, entry) => `The shunts at bus ${names.bus(id)} draw ${amounts(entry)}`,
    tap_scale: (id, factor) => `The ratio of branch ${names.branch(id)} is ${factor} times its own`,
  };
  const lists = {
    branches_out: (id) => `Branch ${names.branch(id)} is out of service`,
    branches_in: (id) => `Branch ${names.branch(id)} is in service`,
    sources_out: (id) => `Unit ${names.unit(id)} is out of service`,
  };
  const single = {
    load_scale: (factor) => `All loads are at ${rounded(100 * factor, 6)}%`,
    balance: (how) =>
      how === "shared" ? "All units share the difference" : "The swing bus balances",
  };
  return Object.entries(dispatch).flatMap(([part, value]) => {
    if (part in entries)
      return Object.entries(value).map(([id, entry]) => [
        entries[part](id, entry),
        withEntry(dispatch, part, id),
      ]);
    if (part in lists) return value.map((id) => [lists[part](id), toggled(dispatch, part, id)]);
    return [[single[part]?.(value) ?? fieldWords(part), withParts(dispatch, { [part]: null })]];
  });
}

/** Where the power flow has put the difference. `start_mw` is by source bus. */
export function balanceWords({ sources = {}, sources_out = [] }, grid, start_mw, names) {
  const given = [...Object.keys(sources).filter((id) => sources[id].p_mw != null), ...sources_out];
  const isGiven = (bus) =>
    grid.units.some((unit) => unit.bus === bus && [bus, unit.id].some((id) => given.includes(id)));
  const moves = grid.sources
    .filter(({ bus }) => start_mw.get(bus) != null && !isGiven(bus))
    .map(({ bus, p_mw, rating_mva }) => ({
      bus,
      by: start_mw.get(bus) - p_mw,
      over: start_mw.get(bus) > rating_mva,
    }))
    .filter(({ by }) => Math.abs(by) >= 0.05)
    .sort((a, b) => Math.abs(b.by) - Math.abs(a.by));
  const words = ({ bus, by, over }) =>
    `bus ${names.bus(bus)} by ${by < 0 ? "−" : "+"}${Math.abs(by).toFixed(1)} MW${over ? " (above its rating)" : ""}`;
  const more = moves.length > 3 ? `, and ${moves.length - 3} more` : "";
  return (
    moves.length > 0 &&
    quiet(`To balance, sources move: ${moves.slice(0, 3).map(words).join(", ")}${more}.`)
  );
}
