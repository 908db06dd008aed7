// Places buses so that distances on the page follow those in the network. A grid file has no
// coordinates. This is stress minimisation by stochastic gradient descent, with a fixed seed.

const ROUNDS = 30;
const MOST_PIVOTS = 300; // on a larger grid, far buses are kept apart through these alone

function seededRandom() {
  let state = 1;
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}

function hops(neighbours, from, furthest) {
  const found = new Map([[from, 0]]);
  for (const [bus, distance] of found) {
    if (distance >= furthest) break;
    for (const next of neighbours[bus]) if (!found.has(next)) found.set(next, distance + 1);
  }
  return found;
}

/** For links `[row, row]`, each row's `[x, y]` in hops, with the longest extent along x. */
export function layOut(size, links) {
  const [random, neighbours] = [seededRandom(), Array.from({ length: size }, () => [])];
  for (const [a, b] of links) {
    neighbours[a].push(b);
    neighbours[b].push(a);
  }
  const listed = []; // three numbers a term: two rows, and their distance
  const every = Math.ceil(size / MOST_PIVOTS);
  for (let a = 0; a < size; a++) {
    const pivot = a % every === 0;
    const found = hops(neighbours, a, pivot ? Infinity : 3);
    for (const [b, distance] of found)
      if (b > a || (pivot && b % every)) listed.push(a, b, distance);
    for (let b = 0; pivot && found.size < size && b < size; b++) {
      if (!found.has(b)) listed.push(a, b, Math.sqrt(size) + 1); // another island
    }
  }
  // A large grid has a million terms, so they and the points are kept in flat arrays.
  const terms = shuffled(Float64Array.from(listed), random);
  const points = Float64Array.from({ length: 2 * size }, random);
  const first = terms.reduce((most, value, k) => (k % 3 === 2 && value > most ? value : most), 1);
  for (let round = 0; round < ROUNDS; round++)
    pull(points, terms, first ** 2 * (0.05 / first ** 2) ** (round / (ROUNDS - 1)));
  return lyingFlat(neighbours.map((_, row) => [points[2 * row], points[2 * row + 1]]));
}

function shuffled(terms, random) {
  for (let k = terms.length / 3 - 1; k > 0; k--) {
    const other = Math.floor(random() * (k + 1));
    for (let part = 0; part < 3; part++) {
      const own = terms[3 * k + part];
      terms[3 * k + part] = terms[3 * other + part];
      terms[3 * other + part] = own;
    }
  }
  return terms;
}

/** Moves each term's two points toward their distance. */
function pull(points, terms, rate) {
  for (let k = 0; k < terms.length; k += 3) {
    const p = 2 * terms[k];
    const q = 2 * terms[k + 1];
    const distance = terms[k + 2];
    const dx = points[p] - points[q];
    const dy = points[p + 1] - points[q + 1];
    const length = Math.sqrt(dx * dx + dy * dy) || 1e-6;
    const move = (Math.min(rate / (distance * distance), 1) * (length - distance)) / (2 * length);
    points[p] -= move * dx;
    points[p + 1] -= move * dy;
    points[q] += move * dx;
    points[q + 1] += move * dy;
  }
}

function lyingFlat(points) {
  const mean = (of) => points.reduce((sum, point) => sum + of(point), 0) / points.length;
  const [cx, cy] = [mean(([x]) => x), mean(([, y]) => y)];
  const angle =
    Math.atan2(
      2 * mean(([x, y]) => (x - cx) * (y - cy)),
      mean(([x, y]) => (x - cx) ** 2 - (y - cy) ** 2),
    ) / 2;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return points.map(([x, y]) => [x * cos + y * sin, y * cos - x * sin]);
}
