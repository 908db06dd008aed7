// The grid, coloured by voltage. Symbols keep their size when zooming, so that crowds come apart.

import { bar, h, svg } from "./dom.js";
import { button } from "./forms.js";
import { layOut } from "./layout.js";

const [LOW_PU, HIGH_PU] = [0.9, 1.1];
// Orange to purple, which all kinds of colour vision tell apart.
const SCALE = [
  [0.8, [150, 50, 0]],
  [0.9, [240, 150, 50]],
  [1, [238, 238, 238]],
  [1.1, [150, 135, 200]],
  [1.2, [70, 30, 130]],
];
const SHAPES = {
  source: (r) => `M${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`,
  slack: (r) => `M0 ${-1.3 * r}L${1.3 * r} 0L0 ${1.3 * r}L${-1.3 * r} 0Z`,
  load: (r) => `M${-0.75 * r} ${-0.75 * r}h${1.5 * r}v${1.5 * r}h${-1.5 * r}Z`,
};
const PADDING_PX = 46;
const LABELLED_HOP_PX = 36; // the least length of a branch at which buses are labelled
const LETTER_PX = { width: 7, height: 12 };

function tint(vm) {
  if (vm == null) return "transparent";
  const held = Math.min(Math.max(vm, SCALE[0][0]), SCALE.at(-1)[0]);
  const k = Math.max(
    1,
    SCALE.findIndex(([level]) => level >= held),
  );
  const [[from, below], [to, above]] = [SCALE[k - 1], SCALE[k]];
  return `rgb(${below.map((part, c) => part + ((above[c] - part) * (held - from)) / (to - from)).join(" ")})`;
}

/** Gives a function that takes the space for a label, unless an earlier one has part of it. */
function freeSpace() {
  const taken = new Map(); // by line of text
  return ([x, y], label) => {
    const [line, end] = [Math.round(y / LETTER_PX.height), x + label.length * LETTER_PX.width];
    const near = [line - 1, line, line + 1].flatMap((each) => taken.get(each) ?? []);
    if (
      near.some(
        (other) => Math.abs(other.y - y) < LETTER_PX.height && other.x < end && x < other.end,
      )
    )
      return false;
    taken.set(line, [...(taken.get(line) ?? []), { x, y, end }]);
    return true;
  };
}

export class Diagram {
  #view = { zoom: 1, x: 0, y: 0 };
  #shown = { vm: () => null, open: new Set(), switched: new Set(), faulted: new Set() };
  #hop_px = 0;
  #wanted; // to be revealed once the diagram has a size

  constructor(grid, names, { onBus, onBranch }) {
    const links = grid.branches.map(({ from_bus, to_bus }) => [
      grid.bus_rows[from_bus],
      grid.bus_rows[to_bus],
    ]);
    const parallels = new Map();
    this.rows = grid.bus_rows;
    this.points = layOut(grid.bus_ids.length, links);
    this.branches = grid.branches.map((branch, k) => {
      const ends = links[k].toSorted((a, b) => a - b);
      const lane = parallels.get(String(ends)) ?? 0;
      parallels.set(String(ends), lane + 1);
      const paths = ["reach", "halo", "wire"].map((name) => svg("path", { class: name }));
      const title = svg("title", {}, `Branch ${names.branch(branch.id)}`);
      const node = svg(
        "g",
        {
          class: "branch",
          "data-branch": branch.id,
          onclick: () => this.dragged || onBranch(branch.id),
        },
        title,
        paths,
      );
      return { id: branch.id, ends, lane, paths, node };
    });
    this.buses = grid.bus_ids.map((id, row) => {
      const parts = {
        title: svg("title"),
        ring: svg("circle", { class: "ring" }),
        shape: svg("path", { class: "shape" }),
        text: svg("text"),
      };
      const node = svg(
        "g",
        { class: "bus", "data-bus": id, onclick: () => this.dragged || onBus(id) },
        Object.values(parts),
      );
      return { id, name: names.bus(id), kind: grid.bus_kinds[row], ...parts, node };
    });
    const label = `Diagram of ${grid.name}. The Bus and Branch lists do the same by keyboard.`;
    const nodes = [...this.branches, ...this.buses].map(({ node }) => node);
    this.layer = svg("g", {}, nodes); // a pan moves it whole
    this.node = svg("svg", { class: "diagram", role: "img", "aria-label": label }, this.layer);
    this.#listen();
    new ResizeObserver(() => {
      this.#place();
      if (this.#wanted) this.reveal(this.#wanted);
    }).observe(this.node);
  }

  /** The legend, and the buttons that zoom. */
  controls() {
    const swatch = ([level]) => {
      const box = h("span", { class: "swatch" });
      box.style.background = tint(level);
      return h("span", {}, box, level.toFixed(1));
    };
    const keys = [
      "pu",
      `▼ < ${LOW_PU}`,
      `▲ > ${HIGH_PU}`,
      "○ source",
      "◇ slack",
      "□ load",
      "╌ open",
    ];
    const fit = () => {
      this.#view = { zoom: 1, x: 0, y: 0 };
      this.#place();
    };
    return bar(
      h(
        "div",
        { class: "row middle legend grow" },
        SCALE.map(swatch),
        keys.map((key) => h("span", {}, key)),
      ),
      button("+", () => this.#zoom(1.5), { class: "repeats", "aria-label": "Zoom in" }),
      button("−", () => this.#zoom(1 / 1.5), { class: "repeats", "aria-label": "Zoom out" }),
      button("Fit", fit),
    );
  }

  /** `vm(bus)` gives a voltage. `bus` and `branch` are the chosen ones; the others are sets of ids. */
  show(shown) {
    this.#shown = shown;
    for (const { id, node } of this.branches) {
      node.classList.toggle("open", shown.open.has(id));
      node.classList.toggle("switched", shown.switched.has(id));
      node.classList.toggle("chosen", id === shown.branch);
    }
    const ends = this.branches.find(({ id }) => id === shown.branch)?.ends ?? [];
    const isAlarm = (vm) => vm != null && (vm < LOW_PU || vm > HIGH_PU);
    const urgency = ({ id }) =>
      id === shown.bus ? 3 : ends.includes(this.rows[id]) ? 2 : +isAlarm(shown.vm(id));
    const fits = freeSpace();
    for (const { id, name, kind, node, shape, text, title } of this.buses.toSorted(
      (a, b) => urgency(b) - urgency(a),
    )) {
      const vm = shown.vm(id);
      const sign = !isAlarm(vm) ? "" : vm < LOW_PU ? "▼" : "▲";
      const reading = vm == null ? "" : `${sign}${vm.toFixed(3)}`;
      const room = id === shown.bus ? Infinity : this.#hop_px;
      const place = this.places?.[this.rows[id]] ?? [0, 0];
      const labels = [
        [130, [name, reading].filter(Boolean).join(" · ")],
        [75, [id, reading].filter(Boolean).join(" · ")],
        [ends.includes(this.rows[id]) ? -1 : LABELLED_HOP_PX, `${id}${sign}`],
      ];
      shape.setAttribute("fill", tint(vm));
      text.textContent =
        labels.find(([least_px, label]) => room > least_px && fits(place, label))?.[1] ?? sign;
      title.textContent = `Bus ${name} (${kind}) ${reading && `${reading} pu`}`;
      node.classList.toggle("alarm", sign !== "");
      node.classList.toggle("chosen", id === shown.bus);
      if (id === shown.bus && node.nextSibling) this.layer.append(node); // its label on top
      node.classList.toggle("faulted", shown.faulted.has(id));
    }
  }

  /** Brings a bus, or else a branch, into view. In a crowd, it zooms in until labels show. */
  reveal(chosen) {
    const { clientWidth: width, clientHeight: height } = this.node;
    this.#wanted = width ? undefined : chosen;
    const rows = chosen.bus
      ? [this.rows[chosen.bus]]
      : this.branches.find(({ id }) => id === chosen.branch)?.ends;
    if (!width || !rows) return;
    const isCrowded = this.#hop_px < LABELLED_HOP_PX;
    if (isCrowded) this.#zoom((1.5 * LABELLED_HOP_PX) / this.#hop_px);
    const { x: panned_x, y: panned_y } = this.#view;
    const panned = ([x, y]) => [x + panned_x, y + panned_y];
    const places = rows.map((row) => panned(this.places[row]));
    const isInside = ([x, y]) => Math.min(x, y, width - x, height - y) > PADDING_PX / 3;
    const middle = (axis) => (places[0][axis] + places.at(-1)[axis]) / 2;
    if (isCrowded || !places.every(isInside))
      this.#pan(width / 2 - middle(0), height / 2 - middle(1));
    this.node.scrollIntoView({ block: "nearest" });
  }

  #place() {
    const { zoom } = this.#view;
    const [across, down] = [this.node.clientWidth, this.node.clientHeight].map((size_px, axis) => {
      const values = this.points.map((point) => point[axis]);
      const [low, high] = [Math.min(...values), Math.max(...values)];
      const hop_px =
        (zoom * Math.max(size_px - (axis ? 1.3 : 3.4) * PADDING_PX, 1)) / Math.max(high - low, 1);
      return { hop_px, at: (value) => size_px / 2 + hop_px * (value - (low + high) / 2) };
    });
    this.#hop_px = Math.sqrt(across.hop_px * down.hop_px);
    this.places = this.points.map(([px, py]) => [across.at(px), down.at(py)]);
    const radius = Math.min(Math.max(this.#hop_px / 6, 3.5), 11);
    this.buses.forEach(({ kind, node, ring, shape, text }, row) => {
      node.setAttribute("transform", `translate(${this.places[row]})`);
      ring.setAttribute("r", 1.3 * radius + 2);
      shape.setAttribute("d", SHAPES[kind](radius));
      text.setAttribute("x", radius + 3);
      text.setAttribute("y", -radius);
    });
    for (const { ends, lane, paths } of this.branches) {
      const [[x0, y0], [x1, y1]] = ends.map((row) => this.places[row]);
      const bow = 0.3 * Math.ceil(lane / 2) * (-1) ** lane; // parallel circuits stay apart
      const d = `M${x0} ${y0}Q${(x0 + x1) / 2 - bow * (y1 - y0)} ${(y0 + y1) / 2 + bow * (x1 - x0)} ${x1} ${y1}`;
      for (const path of paths) path.setAttribute("d", d);
    }
    this.#pan(0, 0);
    this.show(this.#shown);
  }

  #pan(dx, dy) {
    this.#view.x += dx;
    this.#view.y += dy;
    this.layer.setAttribute("transform", `translate(${this.#view.x} ${this.#view.y})`);
  }

  /** About a point, counted from the middle. */
  #zoom(factor, px = 0, py = 0) {
    const { zoom, x, y } = this.#view;
    const by = Math.min(Math.max(zoom * factor, 1), 60) / zoom;
    this.#view = { zoom: zoom * by, x: px + by * (x - px), y: py + by * (y - py) };
    this.#place();
  }

  #listen() {
    let from;
    const wheel = (event) => {
      event.preventDefault();
      const box = this.node.getBoundingClientRect();
      this.#zoom(
        1.25 ** -Math.sign(event.deltaY),
        event.clientX - box.x - box.width / 2,
        event.clientY - box.y - box.height / 2,
      );
    };
    this.node.addEventListener("wheel", wheel, { passive: false });
    this.node.onpointerdown = (event) => {
      from = event;
      this.dragged = false;
    };
    this.node.onpointermove = (event) => {
      if (!from || !event.buttons) return;
      const [dx, dy] = [event.clientX - from.clientX, event.clientY - from.clientY];
      this.dragged ||= Math.hypot(dx, dy) > 4;
      if (!this.dragged) return;
      from = event;
      this.#pan(dx, dy);
    };
    this.node.onpointerup = () => (from = null);
  }
}
