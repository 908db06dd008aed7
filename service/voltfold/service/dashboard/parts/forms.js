// Inputs, and buttons whose work can fail.

import { go } from "../address.js";
import { announce, fill, h, list, notice, row, stack } from "./dom.js";

// A double click or a held key acts once: its second half would meet the page that the first made.
for (const type of ["click", "keydown"])
  addEventListener(
    type,
    (event) => {
      const isAgain = type === "click" ? event.detail > 1 : event.repeat && event.key === "Enter";
      if (!isAgain || !event.target.closest("button:not(.repeats), .branch")) return;
      event.preventDefault();
      event.stopPropagation();
    },
    true,
  );

export const field = (label, input) => h("label", {}, h("span", {}, label), input);
export const check = (label, input) => h("label", { class: "check" }, input, label);
export const checkbox = (checked = false) => h("input", { type: "checkbox", checked });
export const number = (value, more = {}) =>
  h("input", { type: "number", step: "any", value, ...more });
export const numberIn = (input) => (input.value === "" ? undefined : Number(input.value));
export const button = (label, onclick, more = {}) =>
  h("button", { type: "button", onclick, ...more }, label);

export const nameInput = () =>
  h("input", {
    required: true,
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,63}",
    title: "Up to 64 letters, digits, '.', '_' and '-'",
  });

export const fileInput = (accept, required = true) =>
  h("input", { type: "file", required, accept });

/** Of the inputs that are filled in, by name. */
export function formData(inputs) {
  const body = new FormData();
  for (const [name, input] of Object.entries(inputs))
    if (input.type === "checkbox" ? input.checked : input.value)
      body.append(name, input.files?.[0] ?? input.value);
  return body;
}

/** An option is its value, or `[value, words]`. */
export function select(options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    {},
    pairs.map(([value, words]) => h("option", { value, selected: value === chosen }, words)),
  );
}

export function jsonOf(text, name) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${error.message}`);
  }
}

/**
 * Runs `work` once at a time. It may give a node to show in `outcome`, or an address to go to.
 * If the user has gone elsewhere meanwhile, they stay there and are told how it ended.
 */
async function attempt(control, outcome, work) {
  if (control.ariaDisabled) return;
  control.ariaDisabled = "true"; // not `disabled`, which would drop the keyboard's focus
  const slow = setTimeout(() => fill(outcome, notice("", "Working…")), 400);
  try {
    const result = await work();
    fill(outcome, result instanceof Node && result);
    if (typeof result !== "string") return;
    if (outcome.isConnected) go(result);
    else announce("good", `“${control.textContent}” succeeded. `, h("a", { href: result }, "Show"));
  } catch (error) {
    const why = [error.message, list(error.details ?? []), error.remedy];
    if (error.name === "AbortError" || error.status === 401) fill(outcome);
    else if (outcome.isConnected) fill(outcome, notice("bad", why));
    else announce("bad", h("strong", {}, `“${control.textContent}” failed. `), why);
  } finally {
    clearTimeout(slow);
    control.ariaDisabled = null;
  }
}

export function action(label, outcome, work, more = {}) {
  const control = button(label, () => attempt(control, outcome, work), more);
  return control;
}

/** `title` is the button's label, or `{label, primary?, above?}`. `fields` share the button's row. */
export function form(title, work, fields, ...below) {
  const { label = title, primary = true, above } = title;
  const [submit, outcome] = [h("button", { class: primary && "primary" }, label), stack()];
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(submit, outcome, work);
  };
  const node = h("form", { onsubmit }, above, row(fields, submit), below, outcome);
  // A browser cannot point at a wrong value that is folded away.
  node.addEventListener(
    "invalid",
    (event) => event.target.closest("details")?.setAttribute("open", ""),
    true,
  );
  return node;
}
