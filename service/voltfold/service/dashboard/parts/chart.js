// A line chart with labelled axes, limits and shaded spans. Drag to zoom; double-click to go back.

import { fill, h } from "./dom.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const DARK = matchMedia("(prefers-color-scheme: dark)");
const LEAST_RANGE = 0.01; // so that a curve at rest does not show its rounding
const FAR_LIMIT = 2; // times the range of the curves
const STYLES = {
  trace: { width: 1 },
  accent: { width: 2.25 },
  worst: { width: 1.75 },
  bad: { width: 1.25, dash: [2, 3] },
  second: { width: 1.75, dash: [6, 5] },
};

/**
 * A line is `{values, style, label?}`, a limit `{value, label}`, and a span `[from, to]`.
 * With `scaleTo(value, x)`, only the points that it accepts set the range of the y axis.
 * The node that this gives has `mark(index)`, which moves a vertical line to that sample.
 */
export function chart({
  title,
  xLabel,
  yLabel,
  x,
  lines,
  limits = [],
  spans = [],
  height = 190,
  log,
  scaleTo,
}) {
  const [holder, keys] = [
    h("div", { class: "plot", role: "img", "aria-label": `${title}: ${yLabel} by ${xLabel}` }),
    h("span"),
  ];
  const node = h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, h("strong", {}, title), keys),
    holder,
  );
  const written = (value) => (log ? value.toExponential(1) : value.toFixed(3));
  let plot, marked;

  function showKeys(index) {
    const labelled = lines.filter((line) => line.label);
    const reading = ({ values, style }) =>
      style !== "trace" && values[index] != null ? `: ${written(values[index])}` : "";
    fill(
      keys,
      labelled.map((line) => [
        h("span", { class: `key ${line.style}` }, line.label, reading(line)),
        " \u2002",
      ]),
    );
  }

  const axis = (label, more) => ({
    label,
    stroke: () => colour("quiet"),
    font: "12px system-ui",
    labelFont: "12px system-ui",
    labelSize: 18,
    grid: { stroke: () => colour("line"), width: 0.5 },
    ticks: { show: false },
    ...more,
  });
  const range = (_, low, high) => {
    if (scaleTo)
      low = Math.min(
        high,
        ...lines.map(({ values }) =>
          Math.min(...values.filter((value, k) => value != null && scaleTo(value, x[k]))),
        ),
      );
    if (high == null) return [0, 1];
    // A far limit would flatten the curves, so it is only named at the edge.
    const reach = FAR_LIMIT * Math.max(high - low, LEAST_RANGE);
    const levels = [
      low,
      high,
      ...limits
        .map((limit) => limit.value)
        .filter((value) => value > low - reach && value < high + reach),
    ];
    [low, high] = [Math.min(...levels), Math.max(...levels)];
    const room = Math.max(0.15 * (high - low), (LEAST_RANGE - (high - low)) / 2);
    return [low - room, high + room];
  };
  const powers = (_, ticks) => ticks.map((tick) => (tick == null ? "" : tick.toExponential(0)));
  const options = {
    height,
    pxAlign: false,
    legend: { show: false },
    cursor: { y: false, points: { show: false } },
    scales: { x: { time: false }, y: log ? { distr: 3 } : { range } },
    axes: [
      axis(xLabel, { size: 24 }),
      axis(yLabel, { size: 52, space: 26, ...(log && { values: powers }) }),
    ],
    series: [
      {},
      ...lines.map(({ style }) => ({
        stroke: () => colour(style),
        points: { show: x.length < 3 },
        ...STYLES[style],
      })),
    ],
    hooks: {
      drawClear: [(u) => shade(u, spans)],
      draw: [(u) => overlay(u, limits, marked)],
      setCursor: [(u) => showKeys(u.cursor.idx ?? marked)],
    },
  };
  const repaint = () => plot?.redraw(false);
  DARK.addEventListener("change", repaint);
  const watcher = new ResizeObserver(() => {
    const width = holder.clientWidth;
    if (!holder.isConnected) {
      watcher.disconnect();
      DARK.removeEventListener("change", repaint);
      plot?.destroy();
    } else if (plot && width !== plot.width) plot.setSize({ width, height });
    else if (!plot && width)
      plot = new uPlot({ ...options, width }, [x, ...lines.map((line) => line.values)], holder);
  });
  holder.style.height = `${height}px`;
  watcher.observe(holder);
  showKeys();
  node.mark = (index) => {
    marked = index;
    showKeys(index);
    repaint();
  };
  return node;
}

function shade(plot, spans) {
  const { ctx, bbox } = plot;
  const clipped = (x) =>
    Math.min(Math.max(plot.valToPos(x, "x", true), bbox.left), bbox.left + bbox.width);
  ctx.save();
  ctx.fillStyle = colour("warn-ground");
  for (const [from, to] of spans)
    ctx.fillRect(clipped(from), bbox.top, clipped(to) - clipped(from), bbox.height);
  ctx.restore();
}

function overlay(plot, limits, marked) {
  const { ctx, bbox } = plot;
  const [scale, right] = [uPlot.pxRatio, bbox.left + bbox.width];
  const line = (x0, y0, x1, y1) => ctx.stroke(new Path2D(`M${x0} ${y0}L${x1} ${y1}`));
  ctx.save();
  Object.assign(ctx, {
    lineWidth: scale,
    font: `${11 * scale}px system-ui`,
    textAlign: "right",
    textBaseline: "bottom",
  });
  ctx.strokeStyle = ctx.fillStyle = colour("bad");
  ctx.setLineDash([2 * scale, 3 * scale]);
  const { min, max } = plot.scales.y;
  for (const { value, label } of limits.filter(
    (limit) => limit.value >= min && limit.value <= max,
  )) {
    const y = plot.valToPos(value, "y", true);
    line(bbox.left, y, right, y);
    const place = [right - 4 * scale, y + (value < (min + max) / 2 ? 13 : -1) * scale]; // away from the curves
    ctx.save();
    ctx.setLineDash([]);
    Object.assign(ctx, { strokeStyle: colour("panel"), lineWidth: 3 * scale, lineJoin: "round" });
    ctx.strokeText(label, ...place);
    ctx.restore();
    ctx.fillText(label, ...place);
  }
  const named = (isFar, arrow) =>
    limits
      .filter(({ value }) => isFar(value))
      .map(({ label }) => `${arrow} ${label}`)
      .join("  ");
  ctx.textAlign = "center";
  ctx.fillText(
    named((value) => value > max, "↑"),
    bbox.left + bbox.width / 2,
    bbox.top,
  );
  ctx.fillText(
    named((value) => value < min, "↓"),
    bbox.left + bbox.width / 2,
    bbox.top + bbox.height,
  );
  const x = marked == null ? -1 : plot.valToPos(plot.data[0][marked], "x", true);
  ctx.setLineDash([]);
  ctx.strokeStyle = colour("text");
  if (x >= bbox.left && x <= right) line(x, bbox.top, x, bbox.top + bbox.height);
  ctx.restore();
}
