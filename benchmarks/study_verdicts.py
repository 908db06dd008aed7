"""A study's verdicts against the physical simulator, on scenarios that no model has seen.

    python -m benchmarks.study_verdicts

The truth shares no code with the screening: it is the simulator at its tightest tolerance, sampled
every 5 ms, and plain maxima. Limits are set on other scenarios than those that are counted. The
baseline reads the same model's rollouts every 0.1 s, with no margin and no regard for trust.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Fault
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.screening.contingencies import (
    FaultSettings,
    Pairs,
    cleared_faults,
    outages,
)
from voltfold.models.grid.screening.criteria import KINDS, Limits, Measures
from voltfold.models.grid.screening.metrics.margins import mild_error_share
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.screening.verdicts import Finding
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.quantities import source_outputs
from voltfold.models.grid.simulation.rollouts import Rollouts, roll_out
from voltfold.models.grid.training.held_out import held_out_scenarios
from voltfold.service.registry.store import ModelStore

COUNTS = {"ieee14-droop": 1400, "rts96": 800, "ieee39-machines": 800}
FOR_LIMITS, STRICTNESS = 150, 0.08  # each limit is broken by this share of that many scenarios
T_END_S, FINE_S, COARSE_S, WINDOW_S = 10.0, 0.005, 0.1, 0.5  # events fall on hundredths
NAMES = ["vm_min_pu", "vm_max_pu", "frequency_min_hz", "frequency_max_hz", "rocof_hz_per_s"]
SIGNS = np.array([KINDS[name].sign for name in NAMES])
SEED, MOST_UNSURE = 4711, 0.1


def drawn(grid: Grid, count: int, seed: int) -> list[Scenario]:
    """Half from the standard lists, as far as they go; the rest random starts and events."""
    rng, singles = np.random.default_rng(seed), outages(grid)
    faults = cleared_faults(grid, grid.units.source_impedance_pu, FaultSettings())
    pairs = Pairs(singles)
    standard = [*singles, *faults, *(pairs[k] for k in rng.permutation(len(pairs))[:300].tolist())]
    chosen = [Scenario(events=standard[k].events) for k in rng.permutation(len(standard))]
    chosen = chosen[: count // 2]
    families = held_out_scenarios(grid, (seed, 1), count // 4, every_source=False)
    random = [scenario for family in families.values() for scenario in family]
    return chosen + [random[k] for k in rng.permutation(len(random))[: count - len(chosen)]]


def plain_metrics(rollouts: Rollouts, scenario: Scenario, index: int) -> list[float]:
    """In the order of `NAMES`; NaN if the grid is split, loses load or does not get through."""
    grid, time_s, dead = rollouts.grid, rollouts.time_s, rollouts.timelines[index].dead_rows
    drawn_pu = grid.loads.consumption_pu(np.abs(grid.operating_point)).real
    if rollouts.outcomes[index].status != "ok" or (drawn_pu[dead] > 0).any():
        return [np.nan] * len(NAMES)
    vm = np.delete(np.abs(rollouts.voltages[index]), dead, axis=1)
    for fault in (event for event in scenario.events if isinstance(event, Fault)):
        vm[(time_s >= fault.at_s) & (time_s < fault.clear_s)] = np.nan
    one = rollouts.part(index, index + 1)
    hz, lag = source_outputs(one)["frequency_hz"][0], round(WINDOW_S / time_s[1])
    earlier = np.vstack([np.full_like(hz[:lag], grid.frequency_hz), hz[:-lag]])
    rocof = np.nanmax(np.abs(hz - earlier)) / WINDOW_S
    return [np.nanmin(vm), np.nanmax(vm), np.nanmin(hz), np.nanmax(hz), rocof]


def metrics_of(run, scenarios: list[Scenario], dt_s: float) -> np.ndarray:
    found = []
    for first in range(0, len(scenarios), 32):
        some = scenarios[first : first + 32]
        rollouts = run(some, sample_times(T_END_S, dt_s), unit_outputs=True)
        found += [plain_metrics(rollouts, scenario, k) for k, scenario in enumerate(some)]
    return np.array(found)


def is_insecure(metrics: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return ~(SIGNS * (metrics - limits) <= 0).all(axis=1)


def other_metrics_in_range(findings: list[Finding], simulated: list[Finding]) -> str:
    """Recovery, angle spread, damping and settling, which take more than a plain maximum."""
    held = [
        ours.readings[name].low <= true.readings[name].value <= ours.readings[name].high
        for ours, true in zip(findings, simulated, strict=True)
        for name in true.readings.keys() - NAMES
        if ours.inside and np.isfinite([true.readings[name].value, ours.readings[name].low]).all()
    ]
    return f"{sum(held)} of {len(held)}"


def check(models: ModelStore, name: str, count: int) -> Counter:
    version = models.resolve(name)
    model = models.load(version)
    share = mild_error_share(model)
    simulator = CompiledEngine.simulator(model.grid)

    def simulate(*arguments, **options) -> Rollouts:
        return roll_out(simulator, *arguments, **options)

    others = metrics_of(simulate, drawn(model.grid, FOR_LIMITS, SEED + 1), 2 * FINE_S)
    limits = (SIGNS * np.nanquantile(SIGNS * others, 1 - STRICTNESS, axis=0)).round(3)
    scenarios = drawn(model.grid, count, SEED)
    truth = metrics_of(simulate, scenarios, FINE_S)
    insecure = is_insecure(truth, limits)
    given = Limits(**dict(zip(NAMES, limits.tolist(), strict=True)))
    screener = Screener(model, given, Measures(), T_END_S)
    findings = screener.screen(scenarios)
    naive = is_insecure(metrics_of(model.roll_out, scenarios, COARSE_S), limits)
    rerun = replace(screener, simulate_unsure=True).screen(scenarios)
    methods = {
        "study": [finding.verdict for finding in findings],
        "study with simulate_unsure": [finding.verdict for finding in rerun],
        "baseline": np.where(naive, "insecure", "secure"),
    }
    print(f"\n{version}: {len(scenarios)} scenarios, {insecure.sum()} insecure; {given.given}")
    for method, verdicts in methods.items():
        said = np.array(verdicts)
        print(
            f"  {method:27} insecure called secure {(insecure & (said == 'secure')).sum():3}"
            f"   secure called insecure {(~insecure & (said == 'insecure')).sum():3}"
            f"   unsure {(said == 'unsure').sum():3}"
        )
    readings = np.array([[f.readings[name][:3] for name in NAMES] for f in findings])
    inside = np.array([f.inside for f in findings]) & np.isfinite(truth).all(axis=1)
    value, low, high = readings[inside].transpose(2, 0, 1)
    used = np.abs(truth[inside] - value) / ((high - low) / 2)
    print(
        f"  margin {share:.2%} of each move. Of {used.size} metrics inside, the true one is within"
        f" its range in {(used <= 1).sum()}; the worst is off by {used.max():.2f} of its margin."
    )
    others = other_metrics_in_range(findings, screener.simulate(scenarios))
    print(f"  The other metrics, measured alike on the simulator, are in range in {others}.")
    said = np.array(methods["study"])
    missed = [scenarios[k] for k in np.flatnonzero(insecure & (said == "secure"))]
    plants = [each.cut_off_sources for each in build_timelines(model.grid, missed, T_END_S)]
    lost = np.isnan(truth[insecure & (said == "secure"), 0])
    with_plant = sum(bool(cut_off and gone) for cut_off, gone in zip(plants, lost, strict=True))
    print(f"  Of those called secure, {with_plant} lose load together with a plant that trips.")
    return Counter(
        scenarios=len(scenarios),
        insecure=insecure.sum(),
        missed=(insecure & (said == "secure")).sum(),
        unsure=(said == "unsure").sum(),
    )


def main() -> int:
    total = Counter()
    with TemporaryDirectory() as folder:
        for name, count in COUNTS.items():
            total.update(check(ModelStore(Path(folder)), name, count))
    insecure, unsure = (total[key] / total["scenarios"] for key in ("insecure", "unsure"))
    print(
        f"\n{total['scenarios']} scenarios, {insecure:.1%} insecure: {total['missed']} of those"
        f" called secure (target 0), {unsure:.1%} unsure (target {MOST_UNSURE:.0%} or less)."
    )
    return 0 if total["missed"] == 0 and unsure <= MOST_UNSURE and 0.1 <= insecure <= 0.5 else 1


if __name__ == "__main__":
    sys.exit(main())
