// The shifts of generation that help one row of a study.

import { current, link, remember } from "../address.js";
import { path, post } from "../api.js";
import { badge, bar, fill, h, load, notice, quiet, stack, table } from "../parts/dom.js";
import { action } from "../parts/forms.js";
import { plain } from "../parts/messages.js";
import { rounded } from "../parts/words.js";
import { awaited } from "./jobs.js";
import { startsAtRest, whatIfAddress } from "./what_if_links.js";

const BY_SWITCHING = ["islanded", "lost_load"];

/** The search is a job, whose id the address keeps, so that its result is there after Back. */
export function redispatchSearch(job, row, scenario, names, signal) {
  if (job.result.redispatches) return redispatches(job, job, scenario, names);
  const isBeyondHelp = row.broken.some((cause) => BY_SWITCHING.includes(cause));
  if (row.verdict === "secure" || isBeyondHelp || !startsAtRest(scenario)) return null;
  const [node, found] = [stack(), stack()];
  const follow = (id) =>
    load(found, signal, async () => {
      const search = await awaited(
        id,
        (progress) => (fill(found, progress).ariaBusy = null),
        signal,
      );
      if (search.status === "succeeded") return redispatches(job, search, scenario, names);
      return notice("bad", search.error ? plain(search.error) : "The search was cancelled.");
    });
  const start = async () => {
    const { id } = await post(path`v1/jobs/${job.id}/scenarios/${row.scenario}/redispatches`);
    signal.throwIfAborted();
    remember({ redispatch: id });
    follow(id);
  };
  const [outcome, { redispatch: earlier }] = [stack(), current().state];
  if (earlier) follow(earlier);
  return fill(
    node,
    bar(
      action("Find redispatches", outcome, start),
      quiet("Shifts of generation that would help."),
    ),
    outcome,
    found,
  );
}

function redispatches(job, { result }, scenario, names) {
  if (!result.redispatches.length)
    return notice("warn", "No redispatch between two sources was found to help.");
  const outcome = stack();
  const restudy = ({ snapshot, dispatch }) => {
    const point = { snapshot: snapshot ?? undefined, snapshots: undefined, dispatch };
    const request = { ...job.request, model: job.result.model ?? undefined, ...point };
    const run = async () => link("screening", { job: (await post("v1/jobs", request)).id });
    return action("Study all with it", outcome, run, { class: "plain" });
  };
  const columns = [
    [
      "Redispatch",
      (each) => {
        const href = whatIfAddress(job, { ...scenario, dispatch: each.dispatch });
        return [
          `Raise bus ${names.bus(each.raised)} and lower bus ${names.bus(each.lowered)} by ${rounded(each.shift_mw, 4)} MW`,
          each.reasons.length > 0 && quiet(plain(each.reasons[0])),
          // A listed scenario's own dispatch would apply twice.
          bar(
            href && h("a", { href }, "Try it in What-if"),
            !job.request.scenarios && restudy(each),
          ),
        ];
      },
    ],
    ["Then", ({ verdict }) => badge(verdict)],
  ];
  return [
    result.redispatches.every(({ verdict }) => verdict !== "secure") &&
      notice("warn", "No shift between two sources makes it secure. These only ease it."),
    table("Redispatches", columns, result.redispatches),
    outcome,
    quiet("Each shift was checked on this scenario alone, and may hurt another."),
  ];
}
