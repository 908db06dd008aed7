// The controls that change the operating point at a chosen bus or branch.

import { fill, h, quiet, row, stack } from "../parts/dom.js";
import { button, check, checkbox, field, number, numberIn } from "../parts/forms.js";
import { unitsAt } from "../parts/names.js";
import { fixed, rounded } from "../parts/words.js";
import { toggled, withEntry, withParts } from "./dispatch.js";

/** `page` has the grid, the dispatch and what is chosen, and takes each `change`. */
export function dispatchEditor(page) {
  const { grid, names } = page;
  const [scale, shared, forBus] = [
    number(undefined, { min: 0, placeholder: 100 }),
    checkbox(),
    stack(),
  ];
  const change = (dispatch) => page.change({ dispatch });
  const switcher = button("Take out", () => toggle(page.branch));
  let shown;

  function toggle(id) {
    const { in_service } = grid.branches.find((branch) => branch.id === id);
    change(toggled(page.dispatch, in_service ? "branches_out" : "branches_in", id));
  }

  /** A field is `[key, label, present value]`. A blank one leaves that value as it is. */
  function entryForm(part, id, title, fields, label, ...more) {
    const inputs = fields.map(([key, , placeholder]) =>
      number(page.dispatch[part]?.[id]?.[key], { placeholder }),
    );
    const onsubmit = (event) => {
      event.preventDefault();
      const entry = Object.fromEntries(fields.map(([key], k) => [key, numberIn(inputs[k])]));
      change(withEntry(page.dispatch, part, id, entry));
    };
    const labelled = fields.map(([, words], k) => field(words, inputs[k]));
    return h(
      "form",
      { onsubmit, "aria-label": title },
      row(h("span", { class: "subject" }, title), labelled, h("button", {}, label), more),
    );
  }

  function loadForm(bus) {
    const drawn = grid.loads.find((load) => load.bus === bus);
    const present = (key) => fixed((drawn?.[key] ?? 0) * (page.dispatch.load_scale ?? 1), 1);
    const fields = [
      ["p_mw", "Draws (MW)", present("p_mw")],
      ["q_mvar", "Draws (Mvar)", present("q_mvar")],
    ];
    return entryForm("loads", bus, "Load", fields, "Set load");
  }

  function unitForm({ id, bus, p_mw, rating_mva }) {
    const title = `Unit ${names.unit(id)}`;
    const flip = () => change(toggled(withEntry(page.dispatch, "sources", id), "sources_out", id));
    if (grid.units_out?.includes(id)) return quiet(`${title} is out of service in this snapshot.`);
    if (page.dispatch.sources_out?.includes(id))
      return row(h("span", { class: "subject" }, title), button("Put unit back", flip));
    const [re, im] = ["re", "im"].map((part) => grid.operating_point[part][grid.bus_rows[bus]]);
    const fields = [
      ["p_mw", "Output (MW)", fixed(p_mw, 1)],
      ["vm_pu", "Voltage (pu)", fixed(Math.hypot(re, im), 3)],
    ];
    const rating = h("span", { class: "quiet subject" }, `${rounded(rating_mva, 4)} MVA`);
    return entryForm(
      "sources",
      id,
      title,
      fields,
      "Set unit",
      button("Take unit out", flip),
      rating,
    );
  }

  function show() {
    const { bus, branch, dispatch } = page;
    scale.value = dispatch.load_scale == null ? "" : rounded(100 * dispatch.load_scale, 6);
    shared.checked = dispatch.balance === "shared";
    switcher.disabled = !branch;
    const isOpen = page.branchesAtStart.some(({ id, in_service }) => id === branch && !in_service);
    switcher.textContent = isOpen ? "Put in" : "Take out";
    if (shown === (shown = JSON.stringify([bus, dispatch]))) return;
    const stops = () => [...forBus.querySelectorAll("input, button")];
    const place = stops().indexOf(document.activeElement);
    fill(forBus, bus && [loadForm(bus), unitsAt(grid, bus).map(unitForm)]);
    stops()[place]?.focus({ preventScroll: true });
  }

  scale.onchange = () =>
    scale.reportValidity() &&
    change(withParts(page.dispatch, { load_scale: scale.value === "" ? null : scale.value / 100 }));
  shared.onchange = () =>
    change(withParts(page.dispatch, { balance: shared.checked ? "shared" : null }));
  const general = row(
    field("All loads (%)", scale),
    check("All units share the difference", shared),
  );
  return { general, forBranch: switcher, forBus, toggle, show };
}
