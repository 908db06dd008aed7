// Inputs, and buttons whose work can fail.

import { fill, h, notice, row, stack } from "./dom.js";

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

/** An option is its value, or `[value, words]`. */
export function select(options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    {},
    pairs.map(([value, words]) => h("option", { value, selected: value === chosen }, words)),
  );
}

export function jsonIn(input, name) {
  try {
    return JSON.parse(input.value);
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${error.message}`);
  }
}

/** Runs `work` once at a time, and shows in `outcome` what it gives or why it failed. */
async function attempt(control, outcome, work) {
  if (control.ariaDisabled) return;
  control.ariaDisabled = "true"; // not `disabled`, which would drop the keyboard's focus
  const slow = setTimeout(() => fill(outcome, notice("", "Working…")), 400);
  try {
    const result = await work();
    fill(outcome, result instanceof Node && result);
  } catch (error) {
    fill(outcome, error.name !== "AbortError" && notice("bad", error.message));
  } finally {
    clearTimeout(slow);
    control.ariaDisabled = null;
  }
}

export function action(label, outcome, work, more = {}) {
  const control = button(label, () => attempt(control, outcome, work), more);
  return control;
}

/** `fields` share a row with the button; `below` comes under them. */
export function form(label, work, fields, ...below) {
  const [submit, outcome] = [h("button", { class: "primary" }, label), stack()];
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(submit, outcome, work);
  };
  const node = h("form", { onsubmit }, row(fields, submit), below, outcome);
  // A browser cannot point at a wrong value that is folded away.
  node.addEventListener(
    "invalid",
    (event) => event.target.closest("details")?.setAttribute("open", ""),
    true,
  );
  return node;
}
