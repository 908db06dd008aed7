// Builds pages from nodes. Text only ever becomes text: nothing here parses markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function dressed(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value === true) node.setAttribute(name, "");
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  return fill(node, children);
}

export const h = (tag, attributes = {}, ...children) =>
  dressed(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  dressed(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function fill(node, ...children) {
  node.replaceChildren(...present(children));
  return node;
}

export const stack = (...children) => h("div", { class: "stack" }, children);
export const row = (...children) => h("div", { class: "row" }, children);
export const bar = (...children) => h("div", { class: "row middle" }, children);
export const quiet = (...children) => h("p", { class: "quiet" }, children);
export const empty = (...children) => h("p", { class: "empty" }, children);
export const list = (items) =>
  items.length > 0 &&
  h(
    "ul",
    {},
    items.map((item) => h("li", {}, item)),
  );
export const more = (title, ...children) =>
  h("details", {}, h("summary", {}, title), stack(children));

export const panel = (title, ...children) =>
  h("section", { class: "panel", "aria-label": title }, h("h2", {}, title), children);

export const notice = (tone, ...children) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, children);

/** A notice above every view. It stays until it is dismissed or removed. */
export function announce(tone, ...children) {
  const dismiss = h(
    "button",
    { type: "button", class: "plain", onclick: () => node.remove() },
    "Dismiss",
  );
  const node = notice(tone, bar(h("div", { class: "grow" }, children), dismiss));
  document.querySelector("#messages").append(node);
  return node;
}

const TONES = {
  insecure: ["bad", "✕"],
  unsure: ["warn", "?"],
  secure: ["good", "✓"],
  failed: ["bad", "✕"],
  succeeded: ["good", "✓"],
  production: ["good", "✓"],
};

export function badge(word) {
  const [tone, sign] = Object.hasOwn(TONES, word) ? TONES[word] : ["", ""];
  return h(
    "span",
    { class: `badge ${tone}` },
    sign && h("span", { "aria-hidden": "true" }, sign, " "),
    word,
  );
}

/** Pairs of a term and its value; those without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs.map(([term, value]) => (value || value === 0) && [h("dt", {}, term), h("dd", {}, value)]),
  );

/**
 * A column is `[title, cell(item), class?]`. With `onPick`, the first button in a row picks it.
 * `isCurrent(item)` marks a row, and `kind` has classes such as `tall` and `dense`.
 */
export function table(name, columns, items, { onPick, isCurrent, kind = "" } = {}) {
  const head = h(
    "tr",
    {},
    columns.map(([title, , own]) => h("th", { scope: "col", class: own }, title)),
  );
  const rows = items.map((item) => {
    const line = h(
      "tr",
      { "aria-current": isCurrent?.(item) && "true" },
      columns.map(([, cell, own]) => h("td", { class: own }, cell(item))),
    );
    if (onPick) {
      line.className = "pickable";
      line.onclick = () => {
        for (const other of rows) other.ariaCurrent = String(other === line);
        onPick(item);
      };
      line.onkeydown = (event) => {
        const next = { ArrowDown: line.nextSibling, ArrowUp: line.previousSibling }[event.key];
        if (next) event.preventDefault();
        next?.querySelector("button").focus();
      };
    }
    return line;
  });
  return h(
    "div",
    { class: `scroll ${kind}` },
    h("table", { "aria-label": name }, h("thead", {}, head), h("tbody", {}, rows)),
  );
}

/** The button in a row that can be picked. */
export const handle = (text) => h("button", { type: "button", class: "plain" }, text);

/** Fills `node` with what `make` gives. Meanwhile it says so, and a failure can be tried again. */
export async function load(node, signal, make) {
  if (!node.children.length) fill(node, h("p", { class: "empty", role: "status" }, "Loading…"));
  else node.ariaBusy = "true";
  let content;
  try {
    content = await make();
  } catch (error) {
    const again = h(
      "button",
      { type: "button", onclick: () => load(node, signal, make) },
      "Try again",
    );
    content = notice("bad", bar(h("span", { class: "grow" }, error.message), again));
  }
  if (signal.aborted) return;
  fill(node, content).ariaBusy = null;
}
