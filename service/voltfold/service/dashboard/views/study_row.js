// One row of a study: what happens in it, its verdict, and its curves.

import { get, path } from "../api.js";
import { cardOf, gridCard, gridReference, referenceOf } from "../parts/catalog.js";
import { bar, fill, h, list, load, quiet, stack } from "../parts/dom.js";
import { namesOf } from "../parts/names.js";
import { rollOut, traceCharts, trustNotes, trustWarnings } from "../parts/traces.js";
import { figureTable, marksOf, verdictWords } from "../parts/verdict.js";
import { count, eventWords, rounded } from "../parts/words.js";
import { changesOf } from "./dispatch.js";
import { redispatchSearch } from "./redispatches.js";
import { whatIfAddress } from "./what_if_links.js";

/** The card and the grid of a study's subject, which all its rows share. */
export async function studySubject({ result }, signal) {
  const card = await cardOf(referenceOf(result), signal);
  const grid = await get(path`v1/grids/${card.grid}`, signal);
  return { card, grid, names: namesOf(grid) };
}

/** `subject` is an error if the model or the grid is gone. The figures are still the study's. */
export function rowDetail(job, subject, row, signal) {
  const { result } = job;
  const names = subject.names ?? namesOf();
  const [story, help, curves, notes, opener] = [stack(), stack(), stack(), stack(), h("span")];
  fill(story, list(storyOf(row, {}, subject, names)));
  load(curves, signal, async () => {
    if (subject instanceof Error) throw subject;
    const scenario = await get(path`v1/jobs/${job.id}/scenarios/${row.scenario}`, signal);
    fill(story, list(storyOf(row, scenario, subject, names)));
    fill(help, redispatchSearch(job, row, scenario, names, signal));
    // The curves come from whichever gave the verdict.
    const overruled = !subject.card.isGrid && row.judged_by === "simulator";
    const card = overruled ? gridCard(subject.grid) : subject.card;
    const version = overruled ? gridReference(card.grid) : referenceOf(result);
    const { t_end_s } = result;
    const [buses, { accept_assumed }] = [subject.grid.bus_ids.length, job.request];
    const { model, simulated } = await rollOut(
      { version, card, scenario, t_end_s, buses, accept_assumed },
      signal,
    );
    const truth = await simulated?.().catch((error) => error);
    const href = whatIfAddress(job, scenario, {
      model: version,
      t: row.vm_min_at_s,
      bus: row.vm_min_bus,
    });
    fill(opener, href && h("a", { href }, "Open in What-if"));
    fill(notes, trustNotes(model, truth, card));
    return [
      overruled &&
        quiet(
          "The model could not settle this one. The verdict and the curves are the simulator's.",
        ),
      trustWarnings(model, truth, card, names, row.reasons),
      traceCharts({ model, truth, events: row.events, names, ...marksOf(row, result) }),
    ];
  });
  return h(
    "section",
    { class: "panel", "aria-label": "Chosen scenario" },
    bar(h("h2", { class: "grow" }, row.name), opener),
    story,
    verdictWords(row, result.t_end_s),
    row.critical_clearing_s != null && h("p", {}, clearingSentence(row)),
    help,
    curves,
    figureTable(row, result.limits, names),
    notes,
  );
}

function storyOf({ events, parameters }, { voltages, snapshot, dispatch, start }, { grid }, names) {
  const drawn = Object.entries(parameters ?? {}).map(([bus, values]) => {
    const each = Object.entries(values).map(([name, value]) => `${name} ${rounded(value)}`);
    return `The source at bus ${names.bus(bus)} has ${each.join(", ")}`;
  });
  return [
    snapshot && `At the snapshot ${snapshot}`,
    ...changesOf(dispatch ?? {}, names).map(([words]) => words),
    voltages &&
      startWords(
        voltages,
        !snapshot && !dispatch && start !== "steady" && grid.operating_point,
        grid,
        names,
      ),
    ...events.map((event) => eventWords(event, names)),
    ...drawn.slice(0, 10),
    drawn.length > 10 && `${count(drawn.length - 10)} more sources have their own parameters`,
  ].filter(Boolean);
}

function startWords({ re, im }, rest, { bus_ids }, names) {
  if (!rest || !Array.isArray(re)) return "It starts from given voltages";
  const gaps = re.map((_, k) => Math.hypot(re[k] - rest.re[k], im[k] - rest.im[k]));
  const k = gaps.indexOf(Math.max(...gaps));
  return `It starts away from rest, by up to ${rounded(gaps[k], 2)} pu at bus ${names.bus(bus_ids[k])}`;
}

const ms = (seconds) => Math.round(1000 * seconds);

export function clearingWords({ critical_clearing_s: secure_s, insecure_clearing_s: insecure_s }) {
  if (insecure_s == null) return secure_s ? `≥ ${ms(secure_s)}` : "unsure";
  return secure_s ? `${ms(secure_s)} to ${ms(insecure_s)}` : `< ${ms(insecure_s)}`;
}

function clearingSentence({ critical_clearing_s: secure_s, insecure_clearing_s: insecure_s }) {
  return [
    secure_s
      ? `It is secure if the fault clears within ${ms(secure_s)} ms`
      : "No duration of the fault was found secure",
    insecure_s == null
      ? "none that was tried is insecure."
      : `it is insecure from ${ms(insecure_s)} ms.`,
  ].join(", and ");
}
