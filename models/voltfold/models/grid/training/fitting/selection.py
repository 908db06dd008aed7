"""Model selection for one source: the simplest kind of unit that its held-out runs support."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Source
from voltfold.models.grid.training.fitting import inverter_search, machine_search
from voltfold.models.grid.training.fitting.kind import Site
from voltfold.models.grid.training.fitting.least_squares import Fit
from voltfold.models.grid.training.fitting.search import Search
from voltfold.models.grid.training.playback.data import SourceData

# The two halves of a model. Anything but both is for showing what each contributes.
Halves = Literal["both", "expert", "learned"]
GOOD, POOR = 2e-3, 2e-2  # errors below which no other kind is tried, and above which all are
USUAL_REACTANCE_PU = 0.22
ROUNDS, RESTARTS = 3, 6


def site_of(source: Source, data: SourceData) -> Site:
    """With a first guess of its size."""
    rating_pu, readable = source.rating_pu, data.readable
    if not (readable & (data.weight_s > 0)).any():
        raise InputError(
            "runs",
            f"none shows the source at bus {source.bus} at work; add some that do.",
        )
    voltage, current = data.voltage[readable], data.current[readable]
    equilibrium_pu = data.equilibrium_voltage * np.conj(data.equilibrium_current) / rating_pu
    power = voltage[:, 0] * current[:, 0].conj() / rating_pu - equilibrium_pu
    speed_rad_s = np.angle(voltage[:, 2] / voltage[:, 0]) / data.step_s[readable]
    signals = (
        power.real,
        power.imag,
        np.abs(voltage[:, 0]) - abs(data.equilibrium_voltage),
        speed_rad_s,
    )
    swings = tuple(max(float(np.quantile(np.abs(each), 0.98)), 1e-3) for each in signals)
    impedance = data.impedance_pu * rating_pu
    size = float(np.clip(USUAL_REACTANCE_PU / abs(impedance), 0.3, 3)) if impedance else 1.0
    return Site(source.bus, rating_pu, size, equilibrium_pu.real, impedance, swings)


def sized(data: SourceData, site: Site, frequency_hz: float) -> Site:
    """A file's rating may be any number, so the unit's size is taken from a classical fit."""
    probe = Search(data, site._replace(impedance=site.impedance or 0.2j), frequency_hz)
    return site._replace(size=site.size * machine_search.relative_size(probe))


def first_pass(search: Search, halves: Halves) -> None:
    """The experts, from the simplest on."""
    classical = None if halves == "learned" else machine_search.try_classical(search)
    if search.error() > inverter_search.GOAL:
        inverter_search.try_droop(search)
    if classical and search.error() > GOOD:
        machine_search.try_governor(search, classical)
    if classical and search.error() > GOOD:
        machine_search.try_detailed(search, classical)
        _improve(search)


def second_pass(
    search: Search, donors: Sequence[tuple[Fit, float]], halves: Halves, rng: np.random.Generator
) -> None:
    """`donors` are other sources' machines, with their errors. Neural networks come last."""
    for donor, error in donors:
        is_behind = search.error() > max(GOOD, 2 * error) or _is_stuck(search)
        if is_behind and machine_search.borrow(search, donor):
            _improve(search)
    for attempt in range(RESTARTS):
        if _is_stuck(search) and machine_search.restart(search, attempt, rng):
            _improve(search)
    if is_machine := machine_search.is_machine(search.best):
        machine_search.prune(search)
    if is_machine and halves == "both" and search.worst_error() > 2 * GOOD:
        machine_search.try_correction(search, search.best, rng)
        if machine_search.is_detailed(search.best) and search.error() > POOR:
            machine_search.try_corrected_classical(search, rng)
    if halves != "expert" and search.error() > (POOR if is_machine else inverter_search.GOAL):
        inverter_search.try_neural_droops(search, rng)
    search.hold_nothing_out()
    machine_search.settle_limits(search)


def _is_stuck(search: Search) -> bool:
    return machine_search.is_detailed(search.best) and search.worst_error() > POOR


def _improve(search: Search) -> None:
    for _ in range(ROUNDS):
        is_open = machine_search.is_detailed(search.best) and search.worst_error() > 2 * GOOD
        if not (is_open and machine_search.improve(search)):
            return
