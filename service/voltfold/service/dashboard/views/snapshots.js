// A grid's snapshots: the list, uploads, and what differs in each.

import { link } from "../address.js";
import { get, path, post, send } from "../api.js";
import { gridReference } from "../parts/catalog.js";
import { deleteButton, unreadables } from "../parts/deleting.js";
import { announce, bar, facts, h, list, panel, quiet, table } from "../parts/dom.js";
import { field, fileInput, form, formData, nameInput, number, select } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { count, fixed, moment } from "../parts/words.js";

const listUrl = (grid) => path`v1/grids/${grid}/snapshots`;
export const snapshotUrl = (grid, name) => path`v1/grids/${grid}/snapshots/${name}`;

export const snapshotsOf = async (grid, signal) => (await get(listUrl(grid), signal)).snapshots;

export async function snapshotSelect(grid, chosen, signal) {
  const snapshots = await snapshotsOf(grid, signal);
  return select([["", "The grid's own"], ...snapshots.map(({ name }) => name)], chosen ?? "");
}

/** Stores what `changes()` gives, and leads on to `addressOf(name)`. */
export function storeForm(grid, changes, addressOf) {
  const name = nameInput();
  const store = async () =>
    addressOf((await post(listUrl(grid), { name: name.value, ...changes() })).name);
  return form("Store as snapshot", store, field("Snapshot name", name));
}

export async function snapshotsPanel(grid, chosen, signal) {
  const { snapshots, unreadable } = await get(listUrl(grid), signal);
  const columns = [
    ["Snapshot", ({ name }) => h("a", { href: link("data", { grid, snapshot: name }) }, name)],
    ["Stored", ({ created }) => moment(created)],
    ["Load (MW)", ({ load_mw }) => fixed(load_mw, 1), "number"],
    ["Generation (MW)", ({ generation_mw }) => fixed(generation_mw, 1), "number"],
  ];
  const listed = table("Snapshots", columns, snapshots, {
    isCurrent: ({ name }) => name === chosen,
    kind: "short",
  });
  const current = listed.querySelector("[aria-current]");
  if (current) setTimeout(() => (listed.scrollTop = current.offsetTop - listed.clientHeight / 2));
  return panel(
    `Snapshots of ${grid}`,
    unreadables(unreadable, (name) => snapshotUrl(grid, name)),
    snapshots.length
      ? listed
      : quiet("None yet. A snapshot is another operating point of this network."),
    uploadForm(grid),
    snapshots.length > 1 && pruneForm(grid, snapshots.length),
  );
}

function uploadForm(grid) {
  const inputs = { name: nameInput(), file: fileInput(".raw,.m,.json") };
  const upload = async () => {
    try {
      return link("data", { grid, snapshot: (await post(listUrl(grid), formData(inputs))).name });
    } catch (error) {
      // Each way in which the file differs from the grid is a sentence.
      const [lead, ...details] = error.message.split(/(?<=\.) (?=[A-Z])/);
      throw details.length > 1 ? Object.assign(error, { message: lead, details }) : error;
    }
  };
  return form(
    "Upload snapshot",
    upload,
    [field("Snapshot name", inputs.name), field("Case file", inputs.file)],
    quiet(
      "A RAW, MATPOWER or pandapower case of the same network. To make one from changes, edit the operating point in What-if.",
    ),
  );
}

function pruneForm(grid, stored) {
  const keep = number(Math.min(48, stored), { min: 0, step: 1, required: true });
  const prune = async () => {
    const kept = Number(keep.value);
    if (!confirm(`Delete all but the newest ${kept} snapshots of ${grid}? This cannot be undone.`))
      return;
    const { deleted, needed } = await (
      await send("DELETE", `${listUrl(grid)}?keep=${kept}`)
    ).json();
    announce(
      needed.length ? "warn" : "good",
      `Deleted ${count(deleted.length)} of the snapshots of ${grid}.`,
      needed.length > 0 && ` A job or a schedule still needs ${needed.join(", ")}.`,
    );
    return link("data", { grid });
  };
  return form({ label: "Prune", primary: false }, prune, field("Keep the newest", keep));
}

/** `model` is one of the grid that serves, if there is any. */
export function snapshotReport({ name, grid, created, loads, sources, report }, model) {
  const total = (items) =>
    `${fixed(
      items.reduce((sum, each) => sum + each.p_mw, 0),
      1,
    )} MW`;
  return panel(
    `Snapshot ${name}`,
    facts([
      ["Grid", h("a", { href: link("data", { grid }) }, grid)],
      ["Stored", moment(created)],
      ["Load", total(loads)],
      ["Generation", total(sources)],
    ]),
    h("h3", {}, "What differs from the grid"),
    list(report.map((line) => plain(line))) || quiet("The same branches and units are in service."),
    bar(
      h(
        "a",
        { href: link("screening", { model, grid: model ? null : grid, snapshot: name }) },
        "Screen it",
      ),
      h(
        "a",
        { href: link("what-if", { model: model ?? gridReference(grid), snapshot: name }) },
        "Try a disturbance on it",
      ),
    ),
    deleteButton(
      "Delete snapshot",
      `the snapshot ${name}`,
      snapshotUrl(grid, name),
      link("data", { grid }),
    ),
  );
}
