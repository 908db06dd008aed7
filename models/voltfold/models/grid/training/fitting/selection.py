"""Model selection for one source: the simplest kind of unit that its held-out runs support."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from voltfold.grid_cases.devices.unit import CORRECTION, GENERATOR
from voltfold.grid_cases.errors import InputError
from voltfold.models.grid.surrogate.stated import Division
from voltfold.models.grid.training.fitting import completion, inverter_search, machine_search
from voltfold.models.grid.training.fitting.kind import USUAL_REACTANCE_PU, Kind, Site, size_of
from voltfold.models.grid.training.fitting.least_squares import Fit
from voltfold.models.grid.training.fitting.search import GOOD, NEGLIGIBLE, POOR, Search
from voltfold.models.grid.training.playback.data import SourceData

# The two halves of a model. Anything but both is for showing what each contributes.
Halves = Literal["both", "expert", "learned"]
ROUNDS, RESTARTS = 3, 6
USUAL_OVERLOAD = 1.2  # of an inverter: its largest current, on its rating
FOLLOWING_SUBSTEPS, MOST_SUBSTEPS = 4, 32
CLEARLY_BETTER = 0.5  # of a voltage source's error, for a current source to take its place


def site_of(division: Division, data: SourceData) -> Site:
    """With a first guess of its size."""
    unit, others = division.unit, division.others
    rating_pu, readable = unit.rating_pu, data.readable
    if not data.is_recorded:
        raise InputError(
            "runs",
            f"none shows the source at bus {unit.bus} at work; add some that do.",
        )
    voltage, current = data.voltage[readable], data.current[readable]
    rest_voltage, rest_current = data.at_rest()[:, readable]
    power = (voltage[:, 0] * current[:, 0].conj() - rest_voltage * rest_current.conj()) / rating_pu
    speed_rad_s = np.angle(voltage[:, 2] / voltage[:, 0]) / data.step_s[readable]
    signals = (
        power.real,
        power.imag,
        np.abs(voltage[:, 0]) - np.abs(rest_voltage),
        speed_rad_s,
    )
    swings = tuple(max(float(np.quantile(np.abs(each), 0.98)), 1e-3) for each in signals)
    impedance = data.impedance_pu * rating_pu
    if others:
        left = 1 / (impedance or 0.2j) - sum(1 / each.impedance_pu for each in others) / rating_pu
        impedance = 1j / max(-left.imag, 1.0)
    size = float(np.clip(USUAL_REACTANCE_PU / abs(impedance), 0.3, 3)) if impedance else 1.0
    if GENERATOR in division.stated_roles or (
        division.stated_roles and unit.generator.follows_grid
    ):
        impedance, size = unit.generator.impedance_pu, size_of(unit)
    # A limit lies beyond every point at which the unit has been at rest.
    voltages = np.array([start.voltage for start in data.starts])
    own = [data.current_of(unit, start) if others else start.current for start in data.starts]
    powers = voltages * np.conj(own) / rating_pu
    currents = powers / np.abs(voltages)
    largest = complex(currents[np.abs(currents).argmax()])
    site = Site(
        unit.bus,
        rating_pu,
        size,
        float(powers.real.max()),
        impedance,
        swings,
        largest,
        others,
        power_span=float(np.ptp(powers.real)),
        reactive_span=float(largest.imag - currents.imag.min()),
    )
    if division.stated_roles and unit.generator.follows_grid:
        return site._replace(substeps=FOLLOWING_SUBSTEPS)
    return site


def resolved(data: SourceData, site: Site, frequency_hz: float, stated: Kind) -> Site:
    """With steps short enough for stated units, whose lags may be of any length."""
    coarse = Search(data, site, frequency_hz)
    error = coarse.error(coarse.played(stated, np.zeros(0)))
    while site.substeps < MOST_SUBSTEPS:
        fine = Search(data, site._replace(substeps=2 * site.substeps), frequency_hz)
        error, before = fine.error(fine.played(stated, np.zeros(0))), error
        if abs(error - before) < 0.02 * error + 0.1 * NEGLIGIBLE and error < 1e3:
            break
        site = fine.site
    return site


def first_pass(data: SourceData, site: Site, frequency_hz: float, halves: Halves) -> Search:
    """Of a black box: the experts, from the simplest on."""
    # A file's rating may be any number, so the unit's size is taken from a classical fit.
    probe = Search(data, site._replace(impedance=site.impedance or 0.2j), frequency_hz)
    sized = site._replace(size=site.size * machine_search.relative_size(probe))
    search = Search(data, sized, frequency_hz)
    classical = None if halves == "learned" else machine_search.try_classical(search)
    if search.error() > inverter_search.GOAL:
        inverter_search.try_droop(search)
    if classical and search.error() > GOOD:
        machine_search.try_governor(search, classical)
    if classical and search.error() > GOOD:
        machine_search.try_detailed(search, classical)
        improve(search)
    if classical and site.impedance and search.error() > POOR:
        return _as_following(data, search, frequency_hz) or search
    return search


def _as_following(data: SourceData, rival: Search, frequency_hz: float) -> Search | None:
    """If it is a grid-following inverter. A rival's size means nothing for one."""
    site = rival.site
    largest_pu = np.abs(data.current[data.readable]).max() / USUAL_OVERLOAD
    size = max(abs(site.current), 0.1) if site.others else largest_pu / site.rating_pu
    substeps = max(site.substeps, FOLLOWING_SUBSTEPS)
    search = Search(data, site._replace(size=size, substeps=substeps), frequency_hz)
    to_beat = search.error(search.played(rival.best.kind, rival.best.vector, site))
    completion.begin(search, Kind(()), completion.FOLLOWING, {})
    if search.error() > to_beat / CLEARLY_BETTER:
        return None
    completion.complete(search, completion.FOLLOWING)
    return search if search.error() < CLEARLY_BETTER * to_beat else None


def second_pass(
    search: Search, donors: Sequence[tuple[Fit, float]], halves: Halves, rng: np.random.Generator
) -> None:
    """`donors` are other sources' machines, with their errors. Neural networks come last."""
    for donor, error in donors:
        is_behind = search.error() > max(GOOD, 2 * error) or _is_stuck(search)
        if is_behind and machine_search.borrow(search, donor):
            improve(search)
    for attempt in range(RESTARTS):
        if _is_stuck(search) and machine_search.restart(search, attempt, rng):
            improve(search)
    if is_machine := machine_search.is_machine(search.best):
        machine_search.prune(search)
    is_plain = is_machine and CORRECTION not in search.best.kind.roles  # a warm start may have one
    if is_plain and halves == "both" and search.worst_error() > 2 * GOOD:
        machine_search.try_correction(search, search.best, rng)
        if machine_search.is_detailed(search.best) and search.error() > POOR:
            machine_search.try_corrected_classical(search, rng)
    if halves != "expert" and search.error() > (POOR if is_machine else inverter_search.GOAL):
        inverter_search.try_neural_droops(search, rng)


def _is_stuck(search: Search) -> bool:
    return machine_search.is_detailed(search.best) and search.worst_error() > POOR


def improve(search: Search) -> None:
    for _ in range(ROUNDS):
        is_open = machine_search.is_detailed(search.best) and search.worst_error() > 2 * GOOD
        if not (is_open and machine_search.improve(search)):
            return
