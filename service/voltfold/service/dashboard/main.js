// Shows the view that the address names, after asking for a key if the server wants one.

import { current, link } from "./address.js";
import { forgetKey, hasKey, needsKey, setKey } from "./api.js";
import { fill, h, load, notice, panel } from "./parts/dom.js";
import { field, form } from "./parts/forms.js";
import { compareView } from "./views/compare.js";
import { dataView } from "./views/data.js";
import { estimatesView } from "./views/estimates.js";
import { jobsView } from "./views/jobs.js";
import { modelsView } from "./views/models.js";
import { schedulesView } from "./views/schedules.js";
import { screeningView } from "./views/screening.js";
import { whatIfView } from "./views/what_if.js";

const VIEWS = new Map([
  ["screening", ["Screening", screeningView]],
  ["what-if", ["What-if", whatIfView]],
  ["estimates", ["Estimates", estimatesView]],
  ["models", ["Models", modelsView]],
  ["compare", ["Compare", compareView]],
  ["jobs", ["Jobs", jobsView]],
  ["schedules", ["Schedules", schedulesView]],
  ["data", ["Data", dataView]],
]);
const [main, nav, keyButton] = ["main", "nav", "#key"].map((name) => document.querySelector(name));
let leaving = new AbortController();
let isOpen = false; // the server needs no key

fill(
  nav,
  [...VIEWS].map(([name, [title]]) => h("a", { href: link(name) }, title)),
);

function leave() {
  leaving.abort();
  leaving = new AbortController();
  keyButton.hidden = !hasKey();
  return leaving.signal;
}

function show() {
  if (!VIEWS.has(current().view)) history.replaceState(null, "", link("screening"));
  const { view, state } = current();
  const [title, build] = VIEWS.get(view);
  const signal = leave();
  const root = h("div", { class: "stack" });
  document.title = `${title} · Voltfold`;
  for (const tab of nav.children) tab.ariaCurrent = tab.textContent === title ? "page" : null;
  fill(main, h("h1", { class: "unseen" }, title), root);
  if (document.activeElement === document.body) main.focus({ preventScroll: true });
  load(root, signal, async () => {
    isOpen ||= !hasKey() && !(await needsKey());
    return isOpen || hasKey() ? build(state, signal) : keyForm();
  });
}

function keyForm(refused = false) {
  const key = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  setTimeout(() => key.focus()); // once it is on the page
  const entered = () => {
    setKey(key.value.trim());
    show();
  };
  return h(
    "div",
    { class: "narrow" },
    panel(
      "This server needs an API key",
      refused && notice("bad", "The server does not know that key."),
      h(
        "p",
        { class: "quiet" },
        "The read key shows everything and runs what-ifs. The admin key also runs studies and makes changes. The key is kept until this tab closes.",
      ),
      form("Continue", entered, field("API key", key)),
    ),
  );
}

function askAgain(refused) {
  forgetKey();
  isOpen = false;
  leave();
  fill(main, keyForm(refused));
}

keyButton.onclick = () => askAgain(false);
addEventListener("key-refused", () => askAgain(hasKey()));
addEventListener("hashchange", show);
show();
