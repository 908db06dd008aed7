// Fields whose value is a list.

import { bar, fill, h, quiet, row, stack } from "./dom.js";
import { button, check, checkbox, field } from "./forms.js";
import { count } from "./words.js";

const FEW = 12;

/** Some of many. `offer` takes `[value, words]` pairs, which may come later than `chosen`. */
export function picker(title, chosen = []) {
  const [picked, tally, options] = [new Set(chosen), h("span", { class: "quiet grow" }), stack()];
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  let boxes = [];

  function show() {
    for (const { value, box, label } of boxes) {
      box.checked = picked.has(value);
      // What is ticked applies, so no filter hides it.
      label.hidden = !box.checked && !isFound(label);
    }
    // In a long list, the ticks may be scrolled out of sight.
    const isNamed = boxes.length > FEW && 0 < picked.size && picked.size <= FEW;
    tally.textContent = `${count(picked.size)} of ${count(boxes.length)} chosen${isNamed ? `: ${[...picked].join(", ")}` : ""}`;
  }
  const isFound = (label) => label.textContent.toLowerCase().includes(filter.value.toLowerCase());
  const all = button("All", () => {
    for (const { value, label } of boxes) if (isFound(label)) picked.add(value);
    show();
  });
  const clear = () => (picked.clear(), show());

  function offer(pairs) {
    const known = new Map(pairs);
    const others = [...picked].filter((value) => !known.has(value)).map((value) => [value, value]);
    boxes = [...others, ...pairs].map(([value, words]) => {
      const box = checkbox();
      box.onchange = () => (picked[box.checked ? "add" : "delete"](value), show());
      return { value, box, label: check(words, box) };
    });
    Object.assign(filter, { value: "", hidden: boxes.length <= FEW });
    fill(
      options,
      boxes.map(({ label }) => label),
    );
    show();
  }

  filter.oninput = show;
  filter.onkeydown = (event) => void (event.key === "Enter" && event.preventDefault());
  options.className = "options";
  offer([]);
  const node = h(
    "fieldset",
    { class: "grow" },
    h("legend", {}, title),
    stack(bar(tally, filter, all, button("None", clear)), options),
  );
  const values = () => boxes.map(({ value }) => value).filter((value) => picked.has(value));
  return { node, offer, clear, values };
}

/**
 * Rows that can be added and removed. A column is `[key, label, input(value), read(input)]`.
 * `values()` leaves out rows in which nothing is typed. A removal fires `input` and `change`.
 */
export function rowFields({ title, noun, hint, columns }, given) {
  const [rows, lines] = [new Map(), stack()];
  let isEdited = false;

  function add(values = {}) {
    const inputs = columns.map(([key, , input]) => input(values[key]));
    const remove = button("Remove", () => {
      rows.delete(line);
      line.remove();
      for (const type of ["input", "change"])
        node.dispatchEvent(new Event(type, { bubbles: true }));
      more.focus();
    });
    const line = row(
      columns.map(([, label], k) => field(label, inputs[k])),
      remove,
    );
    rows.set(line, inputs);
    lines.append(line);
    return inputs[0];
  }

  const more = button(`Add ${noun}`, () => add().focus());
  const node = h(
    "fieldset",
    { class: "grow", oninput: () => (isEdited = true) },
    h("legend", {}, title),
    stack(lines, bar(more, h("div", { class: "grow" }, quiet(hint)))),
  );
  for (const values of given ?? []) add(values);
  const values = () =>
    [...rows.values()]
      .filter((inputs) => inputs.some((input) => input.matches("input") && input.value))
      .map((inputs) =>
        Object.fromEntries(columns.map(([key, , , read], k) => [key, read(inputs[k])])),
      );
  function reset({ keepTyped = false } = {}) {
    if (keepTyped && isEdited) return;
    rows.clear();
    fill(lines);
  }
  return { node, values, reset };
}
