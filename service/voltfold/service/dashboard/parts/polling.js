// Content that changes by itself.

import { announce, fill, h } from "./dom.js";

const PASSING = [0, 502, 503, 504]; // the server restarts, or is busy
const LONGEST_PRESS_MS = 5000; // a menu can swallow the release
const [FIRST_PAUSE_MS, PAUSE_GROWTH, LONGEST_PAUSE_MS] = [25, 1.1, 1000];
let released;

addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    addEventListener("pointerup", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, LONGEST_PRESS_MS);
  });
});

/** As `poll`, for a job's end. It sees that within a tenth of the time that it has waited. */
export const pollJob = (signal, step) => poll(signal, LONGEST_PAUSE_MS, step, FIRST_PAUSE_MS);

/** Calls `step` until it gives true or the view is left. It outlasts an outage, and says so. */
export async function poll(signal, every_ms, step, pause_ms = every_ms) {
  let outage;
  try {
    for (;;) {
      try {
        if (!document.hidden && (await step())) return;
        outage = outage?.remove();
      } catch (error) {
        if (!PASSING.includes(error.status)) throw error;
        outage ??= announce(
          "warn",
          "The server does not answer, so this view may be out of date. Trying again…",
        );
      }
      await new Promise((resolve) => setTimeout(resolve, outage ? every_ms : pause_ms));
      pause_ms = Math.min(PAUSE_GROWTH * pause_ms, every_ms);
      signal.throwIfAborted();
    }
  } finally {
    outage?.remove();
  }
}

/** Refills `node` if that changes it. A click that is under way and the keyboard's place survive. */
export async function refresh(node, ...children) {
  await released;
  const fresh = [...h("div", {}, children).childNodes];
  const isSame = (child, k) => child.isEqualNode(node.childNodes[k]);
  if (fresh.length === node.childNodes.length && fresh.every(isSame)) return;
  const stops = () => [...node.querySelectorAll("a, button")];
  const place = stops().indexOf(document.activeElement);
  fill(node, fresh);
  stops()[place]?.focus({ preventScroll: true });
}
