// A finished study: the ranked table, and one row's curves beside it.

import { link, remember } from "../address.js";
import { get, latest, path, send } from "../api.js";
import { cardOf, referenceOf } from "../parts/catalog.js";
import {
  badge,
  bar,
  empty,
  fill,
  h,
  handle,
  list,
  load,
  notice,
  panel,
  quiet,
  stack,
  table,
} from "../parts/dom.js";
import { action, button } from "../parts/forms.js";
import { rollOut, traceCharts, trustWords } from "../parts/traces.js";
import { FIGURES, NONE, count, fixed, jobWords, limitWords, percent } from "../parts/words.js";

const PAGE = 50;
const ALWAYS_SHOWN = ["vm_min_pu", "frequency_min_hz", "angle_spread_degree"];
const CAUSES = {
  islanded: "islanded",
  lost_load: "lost load",
  pole_slip: "pole slip",
  collapse: "collapse",
};

export function studyResults(job, state, signal) {
  const { result } = job;
  const [rows, detail, outcome] = [stack(), stack(), stack()];
  const [nextPage, nextRow] = [latest(signal), latest(signal)];
  const tallies = [["", result.scenarios], ...Object.entries(result.verdicts)];
  const filters = tallies.map(([verdict, total]) =>
    button([verdict ? badge(verdict) : "All", " ", count(total)], () => showPage(verdict, 0), {
      value: verdict,
    }),
  );

  function showRow(row) {
    const rowSignal = nextRow();
    remember({ row: row.scenario });
    fill(detail, rowDetail(job, row, rowSignal));
  }

  function showPage(verdict, offset, wanted) {
    const pageSignal = nextPage();
    remember({ verdict, offset: offset || null });
    for (const filter of filters) filter.ariaPressed = String(filter.value === verdict);
    load(rows, pageSignal, async () => {
      const query = new URLSearchParams({ offset, limit: PAGE, ...(verdict && { verdict }) });
      const page = await get(`${path`v1/jobs/${job.id}/results`}?${query}`, pageSignal);
      if (!page.rows.length) {
        fill(detail);
        return empty(offset ? "There are no rows this far down." : `No scenario is ${verdict}.`);
      }
      const ranked = table("Ranked scenarios", columns(job), page.rows, showRow);
      ranked.classList.add("tall");
      const first =
        page.rows.find((row) => String(row.scenario) === wanted) ??
        page.rows.find((row) => row.vm_min_pu != null);
      const line = ranked.querySelector("tbody").children[Math.max(0, page.rows.indexOf(first))];
      line.click();
      requestAnimationFrame(() => (ranked.scrollTop = line.offsetTop - ranked.clientHeight / 2));
      return [
        ranked,
        bar(
          h(
            "span",
            { class: "quiet grow" },
            `${count(offset + 1)} to ${count(offset + page.rows.length)} of ${count(page.total)}, worst first. ! marks a broken limit, ? one within the error.`,
          ),
          button("Previous", () => showPage(verdict, Math.max(0, offset - PAGE)), {
            disabled: !offset,
          }),
          button("Next", () => showPage(verdict, page.next_offset), {
            disabled: page.next_offset == null,
          }),
        ),
      ];
    });
  }

  showPage(state.verdict ?? "", Number(state.offset) || 0, state.row);
  const title = jobWords({ ...job.request, model: result.model });
  const tools = bar(
    filters,
    h("span", { class: "grow" }),
    action("Download CSV", outcome, () => download(job)),
  );
  return h("div", { class: "split" }, panel(title, tools, outcome, summary(result), rows), detail);
}

function summary({
  model,
  limits,
  t_end_s,
  probability_insecure: chance,
  simulated,
  error_share,
  notes,
}) {
  const applied = Object.entries(limits).map(
    ([name, value]) => `${FIGURES[name].short} ${limitWords(name, value)}`,
  );
  return [
    chance &&
      notice(
        "",
        h(
          "strong",
          {},
          `Probability of an insecure case: ${percent(chance.low)} to ${percent(chance.high)}. `,
        ),
        `This 95% interval allows for the unsure draws; ${percent(chance.estimate)} were found insecure.`,
      ),
    notes.map((note) => notice("warn", note)),
    quiet(
      `Over ${t_end_s} s. Limits: ${applied.join(", ") || "none"}. Margin of a mild scenario: ${percent(error_share)} of each move.`,
      model && simulated > 0 && ` The simulator judged ${count(simulated)}.`,
    ),
  ];
}

/** A figure, marked if it breaks its limit or may do so. */
function reading(row, name, limit) {
  const { digits, sign } = FIGURES[name];
  const [low, high] = row.ranges[name] ?? [];
  const text =
    row[name] == null && low != null && high == null
      ? `> ${fixed(low, digits)}`
      : fixed(row[name], digits);
  if (row.broken.includes(name)) return h("strong", { class: "bad" }, `! ${text}`);
  const close =
    text !== NONE &&
    limit != null &&
    sign * ((sign > 0 ? (high ?? Infinity) : (low ?? -Infinity)) - limit) > 0;
  return close ? h("strong", { class: "warn" }, `? ${text}`) : text;
}

function columns({ request, result: { limits } }) {
  const limited = Object.keys(limits);
  const names = Object.keys(FIGURES).filter(
    (name) => limited.includes(name) || (limited.length < 4 && ALWAYS_SHOWN.includes(name)),
  );
  const title = (words, unit) => [words, h("br"), `(${unit})`];
  const flags = (row) => [
    ...row.broken.map((cause) => CAUSES[cause]),
    row.trust === "outside" && "outside",
    !request.grid && row.judged_by === "simulator" && "simulated",
  ];
  return [
    ["Verdict", (row) => badge(row.verdict)],
    [
      "Scenario",
      (row) => [
        handle(row.name),
        flags(row)
          .filter(Boolean)
          .map((flag) => [" ", badge(flag)]),
      ],
      "wide",
    ],
    ...names.map((name) => [
      title(FIGURES[name].short, FIGURES[name].unit),
      (row) => reading(row, name, limits[name]),
      "number",
    ]),
    ...(request.critical_clearing ? [[title("Clearing", "ms"), clearingWords, "number"]] : []),
  ];
}

function clearingWords({ critical_clearing_s: secure_s, insecure_clearing_s: insecure_s }) {
  if (secure_s == null) return NONE;
  const ms = (seconds) => Math.round(1000 * seconds);
  return insecure_s == null ? `≥ ${ms(secure_s)}` : `${ms(secure_s)} to ${ms(insecure_s)}`;
}

function rowDetail({ id, request, result }, row, signal) {
  const [curves, opener] = [stack(), h("span")];
  const [version, { t_end_s, limits }] = [referenceOf(result), result];
  load(curves, signal, async () => {
    const [card, scenario] = await Promise.all([
      cardOf(version, signal),
      get(path`v1/jobs/${id}/scenarios/${row.scenario}`, signal),
    ]);
    const { bus_ids } = await get(path`v1/grids/${card.grid}`, signal);
    const { accept_assumed } = request;
    const { model, simulated } = await rollOut(
      { version, card, scenario, t_end_s, buses: bus_ids.length, accept_assumed },
      signal,
    );
    const truth = await simulated?.().catch((error) => error);
    if (!(scenario.voltages || scenario.admittance || scenario.parameters || scenario.history)) {
      const state = {
        model: version,
        events: JSON.stringify(row.events),
        t_end_s,
        t: row.vm_min_at_s,
        bus: row.vm_min_bus,
      };
      fill(opener, h("a", { href: link("what-if", state) }, "Open in What-if"));
    }
    const past = (name) =>
      name in limits ? FIGURES[name].sign * (row[name] - limits[name]) : -Infinity;
    const worst = (low, high) => row[`${FIGURES[past(high) > past(low) ? high : low].stem}_bus`];
    const focus = {
      vm: worst("vm_min_pu", "vm_max_pu"),
      hz: worst("frequency_min_hz", "frequency_max_hz"),
    };
    const band = "recovery_s" in limits ? result.measures.recovery_band_pu : [];
    return [
      trustWords(model, truth, card, row.reasons),
      traceCharts({ model, truth: truth?.vm && truth, events: row.events, limits, band, focus }),
    ];
  });
  const place = (name) => {
    const [bus, at_s] = ["bus", "at_s"].map((part) => row[`${FIGURES[name].stem}_${part}`]);
    return bus == null ? "" : `bus ${bus} at ${fixed(at_s, 2)} s`;
  };
  const figures = [
    ["Figure", (name) => `${FIGURES[name].words} (${FIGURES[name].unit})`],
    ["Value", (name) => reading(row, name, limits[name]), "number"],
    ["Limit", (name) => (name in limits ? limitWords(name, limits[name]) : ""), "number"],
    ["Where and when", place],
  ];
  return h(
    "section",
    { class: "panel", "aria-label": "Chosen scenario" },
    bar(badge(row.verdict), h("h2", { class: "grow" }, row.name), opener),
    list(row.reasons),
    curves,
    row.vm_min_pu != null && table("Figures", figures, Object.keys(FIGURES)),
    quiet(`This scenario's margin is ${percent(row.error_share)} of each move.`),
  );
}

/** Not a plain link, which could carry neither the key nor the Accept header. */
async function download({ id }) {
  const reply = await send("GET", path`v1/jobs/${id}/results`, { accept: "text/csv" });
  const href = URL.createObjectURL(await reply.blob());
  h("a", { href, download: `study-${id}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
