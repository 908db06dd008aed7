"""The scenarios on which a model of a grid's simulator is validated."""

from collections.abc import Callable
from dataclasses import replace

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event, TripSource
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.training.near_critical import POINTS, near_critical_scenarios
from voltfold.models.grid.training.run_counts import sources_to_disturb
from voltfold.models.grid.training.simulated import mixed_scenarios, perturbed_starts

STARTS, OUTAGES = "perturbed starts", "branch outages"


def held_out_scenarios(
    grid: Grid, seed: tuple[int, ...], count: int, *, events: bool = True, every_source: bool = True
) -> dict[str, list[Scenario]]:
    """By family. With `every_source`, the full set: each source (or, of very many, some) also
    meets a close fault and trips once, and disturbances come together and larger, so that ordinary
    ones lie well inside; and some grow up to the stability boundary."""
    sampler = Sampler(grid, seed)
    families = {STARTS: perturbed_starts(sampler, count)}
    sources = sources_to_disturb(grid) if every_source else []

    def at_s() -> float:
        return sampler.time_s(0, 0.5)

    def drawn(events: Callable[[int], tuple[Event, ...]]) -> list[Scenario]:
        return [Scenario(events=chosen) for k in range(count) if (chosen := events(k))]

    if events:
        families[OUTAGES] = drawn(lambda k: sampler.switching(at_s(), 1 + k % 2))
        families["load steps"] = drawn(lambda k: (sampler.load_step(at_s()),))
        families["faults"] = drawn(
            lambda k: (
                sampler.cleared_by_trip(sampler.fault(at_s()))
                if k % 2
                else (sampler.fault(at_s()),)
            )
        ) + [Scenario(events=(sampler.fault(at_s(), near_source=source),)) for source in sources]
    if events and grid.sources:
        families["set-point steps"] = drawn(lambda k: (sampler.setpoint_step(at_s()),))
        families["source trips"] = [
            Scenario(events=(TripSource(at_s=at_s(), bus=grid.sources[s].bus),)) for s in sources
        ]
    if events and every_source:
        families["starts with outages"] = [
            replace(start, events=sampler.switching(0, 1 + k % 2))
            for k, start in enumerate(perturbed_starts(sampler, count))
        ]
    if events and every_source and grid.sources:
        families["severe mixes"] = mixed_scenarios(sampler, 2 * count, 1.0, events=True, size=1.5)
    if every_source:
        sweeps = near_critical_scenarios(sampler, -(-3 * count // POINTS), events=events)
        for name, family in sweeps.items():  # shuffled, as the ensemble runs for the first ones
            families[name] = [family[k] for k in sampler.rng.permutation(len(family))]
    return {name: scenarios for name, scenarios in families.items() if scenarios}
