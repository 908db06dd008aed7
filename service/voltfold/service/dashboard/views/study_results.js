// A finished study: the ranked table, and one row's curves beside it.

import { current, remember } from "../address.js";
import { get, latest, path } from "../api.js";
import {
  badge,
  bar,
  empty,
  fill,
  h,
  handle,
  load,
  notice,
  quiet,
  stack,
  table,
} from "../parts/dom.js";
import { download } from "../parts/files.js";
import { action, button } from "../parts/forms.js";
import { limitsInWords } from "../parts/limits.js";
import { plain } from "../parts/messages.js";
import { namesOf } from "../parts/names.js";
import { limitsOf, reading } from "../parts/verdict.js";
import { FIGURES, LATEST, NONE, count, eventWords, jobWords, percent } from "../parts/words.js";
import { nextRuns } from "./next_runs.js";
import {
  changesSince,
  isOnTransfer,
  leastDampedModes,
  notSimulated,
  snapshotVerdicts,
  transferLimit,
} from "./study_findings.js";
import { clearingWords, rowDetail, studySubject } from "./study_row.js";

const [PAGE, SEARCHED_AT_ONCE] = [50, 1000];
const ALWAYS_SHOWN = ["vm_min_pu", "frequency_min_hz", "angle_spread_degree"];
const CAUSES = {
  islanded: "islanded",
  lost_load: "lost load",
  pole_slip: "pole slip",
  collapse: "collapse",
};
const CLEARING =
  "Clearing is the critical clearing time. The fault is secure up to the first figure and insecure from the second; ≥ means that no duration tried was insecure, and < that none was secure.";
// The verdicts that each filter shows, by its name in the address.
const FILTERS = new Map([
  ["", ["insecure", "unsure", "secure"]],
  ["not secure", ["insecure", "unsure"]],
  ...["insecure", "unsure", "secure"].map((verdict) => [verdict, [verdict]]),
]);

const resultsUrl = ({ id }) => path`v1/jobs/${id}/results`;
const queryOf = (filter) => (filter ? FILTERS.get(filter) : []).map((each) => ["verdict", each]);

export async function studyResults(job, state, signal) {
  const { result } = job;
  const subject = await studySubject(job, signal).catch((error) => error);
  signal.throwIfAborted();
  const [rows, detail, outcome] = [stack(), stack(), stack()];
  const [nextPage, nextRow] = [latest(signal), latest(signal)];
  const filters = [...FILTERS].map(([value, verdicts]) => {
    const total = verdicts.reduce((sum, verdict) => sum + result.verdicts[verdict], 0);
    const name = verdicts.length === 1 ? badge(value) : value ? "Not secure" : "All";
    return button([name, " ", count(total)], () => showPage(value, 0), { value });
  });
  let filtered;

  function showRow(row) {
    const rowSignal = nextRow();
    if (current().state.row !== String(row.scenario))
      remember({ row: row.scenario, redispatch: null });
    fill(detail, rowDetail(job, subject, row, rowSignal));
  }

  function showPage(verdict, offset, wanted) {
    const pageSignal = nextPage();
    filtered = verdict;
    remember({ verdict, offset: offset || null });
    for (const filter of filters) filter.ariaPressed = String(filter.value === verdict);
    load(rows, pageSignal, async () => {
      const query = new URLSearchParams([["offset", offset], ["limit", PAGE], ...queryOf(verdict)]);
      const page = await get(`${resultsUrl(job)}?${query}`, pageSignal);
      if (!page.rows.length) {
        fill(detail);
        const none =
          verdict === "not secure" ? "Every scenario is secure." : `No scenario is ${verdict}.`;
        return empty(offset ? "There are no rows this far down." : none);
      }
      const ranked = table("Ranked scenarios", columns(job, page.rows, subject.names), page.rows, {
        onPick: showRow,
        kind: "tall dense",
      });
      const first =
        page.rows.find((row) => String(row.scenario) === wanted) ??
        page.rows.find((row) => row.vm_min_pu != null && row.status !== "islanded");
      const line = ranked.querySelector("tbody").children[Math.max(0, page.rows.indexOf(first))];
      line.click();
      if (wanted)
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
        job.request.critical_clearing && quiet(CLEARING),
      ];
    });
  }

  /** Rows can be asked for only by their rank. */
  async function goToRow({ verdict, scenario }) {
    for (let offset = 0; offset != null;) {
      const query = new URLSearchParams({ verdict, offset, limit: SEARCHED_AT_ONCE });
      const page = await get(`${resultsUrl(job)}?${query}`, signal);
      const rank = offset + page.rows.findIndex((row) => row.scenario === scenario);
      if (rank >= offset) return showPage(verdict, rank - (rank % PAGE), String(scenario));
      offset = page.next_offset;
    }
  }

  showPage(FILTERS.has(state.verdict) ? state.verdict : "", Number(state.offset) || 0, state.row);
  const { request } = job;
  const snapshot = request.snapshot === LATEST ? result.latest_snapshot : request.snapshot;
  const title = jobWords({ ...request, model: result.model, snapshot });
  const csv = () => {
    const name = ["study", job.id, ...filtered.split(" ")].filter(Boolean).join("-");
    return download(
      `${resultsUrl(job)}?${new URLSearchParams(queryOf(filtered))}`,
      "text/csv",
      `${name}.csv`,
    );
  };
  const report = () =>
    download(path`v1/jobs/${job.id}/report`, "text/html", `study-${job.id}.html`);
  const tools = [action("Download report", outcome, report), action("Download CSV", outcome, csv)];
  const heading = bar(h("h2", { class: "grow" }, title), tools);
  return h(
    "div",
    { class: "split" },
    h(
      "section",
      { class: "panel", "aria-label": title },
      heading,
      outcome,
      transferLimit(job, subject.names ?? namesOf(), signal),
      summary(result),
      h(
        "div",
        { class: "stack close" },
        notSimulated(result),
        changesSince(job, goToRow, signal),
        snapshotVerdicts(result),
        leastDampedModes(result),
        nextRuns(job),
      ),
      bar(filters),
      rows,
    ),
    detail,
  );
}

function summary({
  model,
  limits,
  recovery_envelope,
  voltage_levels,
  t_end_s,
  probability_insecure: chance,
  simulated,
  error_share,
  notes,
}) {
  const applied = limitsInWords({ ...limits, recovery_envelope, voltage_levels });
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
    notes.filter((note) => !isOnTransfer(note)).map((note) => notice("warn", plain(note))),
    quiet(
      `Over ${t_end_s} s. Limits: ${applied.join(", ") || "none"}. Margin of a mild scenario: ${percent(error_share)} of each move.`,
      model && simulated > 0 && ` The simulator judged ${count(simulated)}.`,
    ),
  ];
}

/** What a draw consists of, apart from the contingency in its name. */
function drawWords({ events, parameters }, { contingencies, monte_carlo: drawn }, names) {
  const steps = events.filter((event) => event.type === "load_step");
  const isRandom = drawn.perturbation ?? !(steps.length || parameters || contingencies);
  return [
    isRandom && "Random start",
    ...steps.map((step) => eventWords(step, names)),
    parameters && "Random parameters",
  ]
    .filter(Boolean)
    .join("; ");
}

function columns({ request, result: { limits, snapshots } }, rows, names) {
  const limited = [...new Set(rows.flatMap((row) => Object.keys(limitsOf(row, limits))))];
  const wanted = [...limited, request.modes?.after_contingencies && "mode_damping_percent"];
  const figures = Object.keys(FIGURES).filter(
    (name) => wanted.includes(name) || (limited.length < 4 && ALWAYS_SHOWN.includes(name)),
  );
  const title = (words, unit) => [words, h("br"), `(${unit})`];
  const flags = (row) => [
    ...row.broken.map((cause) => CAUSES[cause]),
    row.trust === "outside" && "outside",
    !request.grid && row.judged_by === "simulator" && "simulated",
  ];
  const clearing = (row) => (row.critical_clearing_s == null ? NONE : clearingWords(row));
  return [
    ["Verdict", (row) => badge(row.verdict)],
    [
      "Scenario",
      (row) => [
        handle(row.name),
        flags(row)
          .filter(Boolean)
          .map((flag) => [" ", badge(flag)]),
        (snapshots.length > 1 || request.scenarios) && row.snapshot && quiet(`At ${row.snapshot}`),
        request.monte_carlo && quiet(drawWords(row, request, names)),
      ],
      "wide",
    ],
    ...(request.critical_clearing ? [[title("Clearing", "ms"), clearing, "number"]] : []),
    ...figures.map((name) => [
      title(FIGURES[name].short, FIGURES[name].unit),
      (row) => reading(row, name, limitsOf(row, limits)[name]),
      "number",
    ]),
  ];
}
