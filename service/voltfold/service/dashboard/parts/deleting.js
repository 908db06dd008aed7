// Deleting what is stored, be it sound or damaged.

import { current, link } from "../address.js";
import { send } from "../api.js";
import { bar, h, notice, stack } from "./dom.js";
import { action } from "./forms.js";
import { plain } from "./messages.js";

/** Asks first, and then goes to `next`. A refusal says under the button what needs it. */
export function deleteButton(label, what, url, next = link(current().view)) {
  const outcome = stack();
  const remove = async () => {
    if (!confirm(`Delete ${what}? This cannot be undone.`)) return;
    await send("DELETE", url);
    return next;
  };
  return stack(h("div", {}, action(label, outcome, remove)), outcome);
}

/** A listing's `unreadable`, each with a button if `urlOf` knows how to delete it. */
export const unreadables = (unreadable, urlOf) =>
  Object.entries(unreadable).map(([name, why]) =>
    notice(
      "bad",
      bar(
        h("span", { class: "grow" }, plain(why)),
        urlOf(name) && deleteButton(`Delete ${name}`, name, urlOf(name)),
      ),
    ),
  );
