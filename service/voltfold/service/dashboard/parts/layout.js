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
  const terms = [];
  const every = Math.ceil(size / MOST_PIVOTS);
  for (let a = 0; a < size; a++) {
    const pivot = a % every === 0;
    const found = hops(neighbours, a, pivot ? Infinity : 3);
    for (const [b, distance] of found)
      if (b > a || (pivot && b % every)) terms.push([a, b, distance]);
    for (let b = 0; pivot && found.size < size && b < size; b++) {
      if (!found.has(b)) terms.push([a, b, Math.sqrt(size) + 1]); // another island
    }
  }
  for (let k = terms.length - 1; k > 0; k--) {
    const other = Math.floor(random() * (k + 1));
    [terms[k], terms[other]] = [terms[other], terms[k]];
  }
  const points = neighbours.map(() => [random(), random()]);
  const first = terms.reduce((most, term) => Math.max(most, term[2]), 1) ** 2;
  for (let round = 0; round < ROUNDS; round++) {
    const rate = first * (0.05 / first) ** (round / (ROUNDS - 1));
    for (const [a, b, distance] of terms)
      pull(points[a], points[b], distance, Math.min(rate / distance ** 2, 1));
  }
  return lyingFlat(points);
}

function pull(p, q, distance, share) {
  const dx = p[0] - q[0];
  const dy = p[1] - q[1];
  const length = Math.sqrt(dx * dx + dy * dy) || 1e-6;
  const move = (share * (length - distance)) / (2 * length);
  p[0] -= move * dx;
  p[1] -= move * dy;
  q[0] += move * dx;
  q[1] += move * dy;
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
