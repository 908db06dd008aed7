"""Designs the engine's stabilised Runge-Kutta pairs, and writes their file.

    .venv/bin/python -m benchmarks.runge_kutta_design    # under a minute

A linear programme finds the stability polynomial of order 5 that is stable on the largest region
of a given shape (Ketcheson and Ahmadia, 2012). Least squares then find a tableau with that
polynomial and with small errors, whose stages, error estimate and interpolant stay small there too.
"""

import json
import math
from collections.abc import Callable
from functools import cache, partial
from itertools import combinations_with_replacement, islice

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.models.grid.simulation.cpu.runge_kutta import PAIRS_FILE

Tree = tuple["Tree", ...]  # of Butcher's order conditions: its root's subtrees

Misses = Callable[[Reals], Reals]  # from (candidate, unknown) to (candidate, miss)

ORDER, STARTS, ROUNDS = 5, 8, 200
DAMPING = 0.9  # the most that a step may leave of a fast mode
ESTIMATE = 6e-4  # the error estimate's factor on (h lambda)^5, about as in Tsitouras's pair


def ellipse(aspect: float) -> Complexes:
    """For lags. Like `sector`, the upper half of a boundary that reaches to -1."""
    turn = np.linspace(0.1, np.pi, 70)
    return (np.cos(turn) - 1 + 1j * aspect * np.sin(turn)) / 2


def sector(degrees: float) -> Complexes:
    """For the well-damped oscillations of control loops."""
    corner = 1j * np.radians(degrees)
    return -np.r_[
        np.linspace(0.02, 1, 40) * np.exp(-corner), np.exp(-corner * np.linspace(1, 0, 30))
    ]


WANTED = {"ellipse": (8, ellipse(0.25)), "sector": (8, sector(58))}  # with their stages


@cache
def trees(order: int) -> list[Tree]:
    smaller = [tree for k in range(1, order) for tree in trees(k)]
    forests = (f for count in range(order) for f in combinations_with_replacement(smaller, count))
    return [forest for forest in forests if 1 + sum(map(size, forest)) == order]


@cache
def size(tree: Tree) -> int:
    return 1 + sum(map(size, tree))


@cache
def density(tree: Tree) -> int:
    return size(tree) * math.prod(map(density, tree))


def largest_region(stages: int, shape: Complexes) -> tuple[Complexes, Reals]:
    """Its boundary, and the polynomial's coefficients beyond the order."""
    powers, low, high = np.arange(ORDER + 1, stages + 1), 1.0, 40.0
    for _ in range(12):
        reach = math.sqrt(low * high)
        z = reach * shape
        taylor = sum(z**k / math.factorial(k) for k in range(ORDER + 1))
        allowed = np.maximum(DAMPING, abs(np.exp(z)) + 1e-3 + 0.01 * abs(z))
        sides = np.exp(2j * np.pi * np.arange(16) / 16)[:, None] / allowed  # |R| as a polygon
        terms = (sides[..., None] * shape[:, None] ** powers).real.reshape(-1, len(powers))
        found = linprog(
            np.r_[np.zeros(len(powers)), 1],
            np.c_[terms, -np.ones(len(terms))],
            -(sides * taylor).real.ravel(),
            bounds=(None, None),
        )
        if found.fun <= 1:
            low, best = reach, (z, found.x[:-1] / reach**powers)
        else:
            high = reach
    return best


def unpacked(x: Reals, stages: int) -> tuple[Reals, dict[str, Reals]]:
    """By candidate: the stages' weights, and those of what is made of the stages."""
    a, ends = np.zeros((len(x), stages + 1, stages + 1)), np.eye(stages + 1)
    a[:, *np.tril_indices(stages + 1, -1)] = x[:, : -2 * (stages + 1)]
    error, bulge = np.split(x[:, -2 * (stages + 1) :], 2, axis=1)
    middle = a[:, -1] / 2 + (ends[0] - ends[-1]) / 8 + bulge / 16
    return a, {"result": a[:, -1], "error": error, "dense_output": bulge, "middle": middle}


def order_misses(x: Reals, stages: int) -> Callable[[str, range], Reals]:
    """(candidate, tree) for the result, the error estimate or the interpolant's middle."""
    a, rows = unpacked(x, stages)

    @cache
    def by_stage(tree: Tree) -> Reals:
        parts = ((a @ by_stage(branch)[..., None])[..., 0] for branch in tree)
        return math.prod(parts, start=np.ones(a.shape[:2]))

    def of(name: str, orders: range) -> Reals:
        weights, until = rows[name], {"result": 1, "error": 0, "middle": 0.5}[name]
        own = [tree for order in orders for tree in trees(order)]
        reached = np.einsum("tcs,cs->ct", [by_stage(tree) for tree in own], weights)
        return reached - [until ** size(tree) / density(tree) for tree in own]

    return of


def conditions_for(stages: int, beyond: Reals, x: Reals) -> Reals:
    of, (a, rows), powers = order_misses(x, stages), unpacked(x, stages), []
    for _ in range(stages):  # they give the coefficients of the stability polynomial
        powers.append(a @ powers[-1] if powers else np.ones((*a.shape[:2], 1)))
    polynomial = rows["result"][:, None] @ np.concatenate(powers[ORDER:], axis=2)
    estimate = rows["error"][:, None] @ powers[ORDER - 1]
    orders = [of("result", range(1, 6)), of("error", range(1, 5)), of("middle", range(1, 5))]
    return np.hstack([*orders, (polynomial[:, 0] / beyond - 1) / 100, estimate[:, 0] - ESTIMATE])


def wishes_for(stages: int, z: Complexes, x: Reals) -> Reals:
    of, (a, rows) = order_misses(x, stages), unpacked(x, stages)
    z = np.r_[z[::4], np.linspace(z.real.min(), 0, 20, endpoint=False)]
    values = np.ones((len(x), stages + 1, len(z)), dtype=complex)  # of the stages, on y' = z y
    for k in range(1, stages + 1):
        values[:, k] = 1 + z * (a[:, k, None, :k] @ values[:, :k])[:, 0]
    nodes = a.sum(axis=2)

    def effects(name: str) -> Complexes:
        """(candidate, stage, z) on the result or the estimate, of an error in each stage."""
        found = np.zeros_like(values)
        for k in reversed(range(1, stages + 1)):
            found[:, k] = z * (rows[name][:, k, None] + (a[:, None, :, k] @ found)[:, 0])
        return found

    on_result, on_estimate = effects("result"), effects("error")
    estimate, between = (z * (rows[name][:, None] @ values)[:, 0] for name in ("error", "middle"))
    # A fast lag that follows t^2 or t^3 feels how far the stages are from that order.
    defects = np.stack(
        [(a @ nodes[..., None] ** k)[..., 0] - nodes ** (k + 1) / (k + 1) for k in (1, 2)], 1
    )

    def excess(values: Complexes, allowed: float) -> Reals:
        """As a logarithm, or a first guess would care for nothing else."""
        largest = ((values.real**2 + values.imag**2) ** 2).mean(axis=-1) / allowed**4
        return np.log1p(largest).reshape(len(x), -1) / 4

    wishes = [
        300 * of("result", range(6, 7)),
        100 * of("middle", range(5, 6)),
        100 * of("error", range(5, 6)),
        0.2 * excess(values, 1),
        0.1 * excess(on_result, 2),
        0.3 * excess(defects @ on_result, 2e-3),
        0.3 * excess(defects @ on_estimate, 2e-3),
        0.3 * excess(estimate, 0.3),
        0.2 * excess(between, 1),
        10 * (abs(nodes - 0.5) - 0.5).clip(min=0),
        0.03 * x,
    ]
    return np.hstack(wishes)


def slopes(function: Misses, x: Reals) -> Reals:
    values = function(np.vstack([x, x + 1e-7 * np.eye(len(x))]))
    return (values[1:] - values[0]).T / 1e-7


def onto(conditions: Misses, x: Reals, steps: int) -> Reals | None:
    """By Newton's method, in the shortest steps that would do."""
    for _ in range(steps):
        if abs(missed := conditions(x[None])[0]).max() < 2e-15:
            return x
        step = np.linalg.lstsq(slopes(conditions, x), missed, 1e-12)[0]
        x = x - step * min(1, 0.3 / abs(step).max())
    return None


def fitted(conditions: Misses, wishes: Misses, x: Reals) -> tuple[float, Reals]:
    """Levenberg-Marquardt steps along the conditions, from a point that meets them."""
    missed, damping = wishes(x[None])[0], 1.0
    for _ in range(ROUNDS):
        along = null_space(slopes(conditions, x), 1e-9)
        jacobian = slopes(wishes, x) @ along
        while damping < 1e6:
            normal = jacobian.T @ jacobian + damping * np.eye(along.shape[1])
            trial = onto(conditions, x - along @ np.linalg.solve(normal, missed @ jacobian), 6)
            if trial is not None and (new := wishes(trial[None])[0]) @ new < missed @ missed:
                x, missed, damping = trial, new, damping / 3
                break
            damping *= 4
    return float(missed @ missed), x


def first_guess(stages: int, rng: np.random.Generator) -> Reals:
    """Euler steps that grow in length."""
    steps = np.sort(rng.dirichlet(np.full(stages, 4)))
    x = np.r_[steps[np.tril_indices(stages + 1, -1)[1]], np.zeros(2 * (stages + 1))]
    return x + rng.normal(0, 0.02, len(x))


def main() -> None:
    pairs = {}
    for name, (stages, shape) in WANTED.items():
        z, beyond = largest_region(stages, shape)
        conditions, wishes = partial(conditions_for, stages, beyond), partial(wishes_for, stages, z)
        rng = np.random.default_rng(0)
        guesses = (onto(conditions, first_guess(stages, rng), 60) for _ in range(200))
        starts = islice((x for x in guesses if x is not None), STARTS)
        tries = [fitted(conditions, wishes, x) for x in starts]
        print(f"{name} reaches {abs(z).max():.1f}. Costs:", *(f"{cost:.3g}" for cost, _ in tries))
        [a], rows = unpacked(min(tries, key=lambda each: each[0])[1][None], stages)
        pairs[name] = {key: rows[key][0].tolist() for key in ("error", "dense_output")}
        pairs[name]["stages"] = [row[:k] for k, row in enumerate(a.tolist())]
    PAIRS_FILE.write_text(json.dumps(pairs, indent=1) + "\n")


if __name__ == "__main__":
    main()
