// What a study found beyond its table. Each is one line until it is unfolded.

import { link } from "../address.js";
import { get, path } from "../api.js";
import { badge, fill, h, list, load, more, notice, quiet, stack, table } from "../parts/dom.js";
import { action } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { modeTable, modeWords } from "../parts/modes.js";
import { NONE, count, moment, rounded } from "../parts/words.js";
import { whatIfAddress } from "./what_if_links.js";

const MOST_CHANGES = 200;
const mw = (value) => `${rounded(value, 5)} MW`;

/** The server's own sentence on the transfer limit, which `transferLimit` replaces. */
export const isOnTransfer = (note) =>
  /^(The transfer limit is|No transfer is secure|Every scenario is secure up to)/.test(note);

export function transferLimit(job, names, signal) {
  const { transfer } = job.result;
  if (!transfer) return null;
  const { secure_mw, insecure_mw, limited_by, scenario, name, snapshot, reasons } = transfer;
  const isNone = transfer.trials[0].verdict !== "secure";
  const group = (ids) =>
    ids.slice(0, 6).map(names.unit).join(", ") +
    (ids.length > 6 ? ` and ${ids.length - 6} more` : "");
  const lead = isNone
    ? "No transfer is secure, not even that of the base case."
    : limited_by === "max_mw"
      ? `The transfer limit is above ${mw(secure_mw)}, the most that was tried.`
      : `The transfer limit is ${mw(secure_mw)}.`;
  const opener = h("span");
  if (scenario != null)
    load(opener, signal, async () => {
      const own = await get(path`v1/jobs/${job.id}/scenarios/${scenario}`, signal).catch(
        () => null,
      );
      const href =
        own && whatIfAddress(job, { ...own, dispatch: transfer.dispatch ?? own.dispatch });
      return href && h("a", { href }, "Open it at the limit in What-if");
    });
  const node = notice(
    isNone ? "bad" : "",
    h("strong", {}, lead, " "),
    `The shift is from units ${group(job.request.transfer.from)} to units ${group(job.request.transfer.to)}, on top of the base case, which the table shows. `,
    name && [
      "The limiting scenario is ",
      h("strong", {}, name),
      snapshot && ` at the snapshot ${snapshot}`,
      `, which is ${limited_by}${isNone ? "" : " just beyond the limit"}. `,
    ],
    limited_by === "unsure" &&
      insecure_mw != null &&
      `The smallest shift that was insecure is ${mw(insecure_mw)}. `,
    list(reasons.map((reason) => plain(reason))),
    !isNone &&
      job.result.verdicts.unsure > 0 &&
      h(
        "p",
        {},
        "A row that is unsure in the table counts as secure here if each of the model's fits keeps the limits with a margin.",
      ),
    opener,
  );
  return Object.assign(node, { role: "status", ariaLabel: "Transfer limit" });
}

/** `showRow` takes a row's verdict and number. */
export function changesSince(job, showRow, signal) {
  const node = stack();
  load(node, signal, async () => {
    const found = await get(path`v1/jobs/${job.id}/changes`, signal).catch((error) => error);
    if (found instanceof Error) return quiet(`No comparison with the last study. ${found.message}`);
    const { since, counts, changes, notes } = found;
    if (!since) return null;
    const tally = Object.entries(counts)
      .filter(([kind, rows]) => rows > 0 && kind !== "unchanged")
      .map(([kind, rows]) => `${count(rows)} ${kind}`);
    const outcome = stack();
    const side = (own) =>
      own
        ? [badge(own.verdict), own.snapshot && h("span", { class: "quiet" }, ` ${own.snapshot}`)]
        : NONE;
    const columns = [
      ["Change", ({ change }) => change],
      [
        "Scenario",
        ({ name, now }) =>
          now ? action(name, outcome, () => showRow(now), { class: "plain" }) : name,
        "wide",
      ],
      ["Before", ({ before }) => side(before)],
      ["Now", ({ now }) => side(now)],
    ];
    const title = `Since the last study: ${tally.join(", ") || "no verdict changed"}`;
    const details = more(
      counts.worse ? h("strong", { class: "bad" }, title) : title,
      notes.map((note) => notice("warn", plain(note))),
      changes.length > 0 &&
        table("Changed verdicts", columns, changes.slice(0, MOST_CHANGES), { kind: "short" }),
      outcome,
      quiet(
        changes.length > MOST_CHANGES && `These are the first ${MOST_CHANGES}. `,
        `${count(counts.unchanged)} unchanged. `,
        h("a", { href: link("screening", { job: since }) }, "Open the earlier study"),
      ),
    );
    return Object.assign(details, { open: counts.worse > 0 });
  });
  // Most studies have nothing to say here, so the table must not jump for a “Loading…”.
  return fill(node);
}

export function snapshotVerdicts({ snapshots }) {
  if (snapshots.length < 2) return null;
  const tally = (verdict) => (each) => count(each.verdicts[verdict] ?? 0);
  const columns = [
    ["Snapshot", ({ name }) => name],
    ["Stored", ({ created }) => moment(created)],
    ["Insecure", tally("insecure"), "number"],
    ["Unsure", tally("unsure"), "number"],
    ["Secure", tally("secure"), "number"],
  ];
  const insecure = snapshots.filter(({ verdicts }) => verdicts.insecure).length;
  return more(
    `${count(snapshots.length)} snapshots, ${insecure ? count(insecure) : "none"} with an insecure scenario`,
    table("Verdicts by snapshot", columns, snapshots, { kind: "short" }),
  );
}

export function leastDampedModes({ modes: points }) {
  if (!points) return null;
  const [weakest] = points
    .flatMap(({ modes }) => modes)
    .sort((one, other) => one.damping_percent - other.damping_percent);
  const isDoubtful = points.some(({ trust }) => trust === "outside");
  const title = `Least damped mode: ${weakest ? modeWords(weakest) : "none"}${isDoubtful ? " (not to be relied on)" : ""}`;
  return more(
    weakest?.damping_percent < 0 ? h("strong", { class: "bad" }, `${title}, so it grows`) : title,
    points.map(({ snapshot, trust, reasons, modes }) => [
      points.length > 1 && h("h3", {}, snapshot),
      trust === "outside" &&
        notice(
          "warn",
          h("strong", {}, "Do not rely on these modes."),
          list(reasons.map((reason) => plain(reason))),
        ),
      modeTable(points.length > 1 ? `Modes at ${snapshot}` : "Modes", modes),
    ]),
    quiet(
      "These are of the operating point, before any event. A range allows for the model's error.",
    ),
  );
}

export function notSimulated({ not_simulated: entries = [] }) {
  const columns = [
    ["Contingency", ({ name }) => name],
    ["Line", ({ line }) => line, "number"],
    [
      "Why",
      ({ reason, snapshots }) => [
        plain(reason),
        snapshots.length > 0 && quiet(`At ${snapshots.join(", ")}`),
      ],
    ],
  ];
  return (
    entries.length > 0 &&
    more(
      `Not simulated: ${count(entries.length)} of the list`,
      table("Not simulated", columns, entries, { kind: "short" }),
    )
  );
}
