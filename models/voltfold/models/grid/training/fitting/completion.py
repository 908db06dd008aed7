"""Fills a unit's open roles, one at a time, with whichever parts its playback supports.

That finds a grid-following inverter, all of whose roles are open, and what a stated unit lacks.
"""

from collections.abc import Mapping, Sequence

from voltfold.grid_cases.devices.catalogue import FEEDS
from voltfold.grid_cases.devices.unit import GENERATOR
from voltfold.models.grid.training.fitting import following_parts as following
from voltfold.models.grid.training.fitting import machine_parts as machine
from voltfold.models.grid.training.fitting.kind import Kind, Part, Values
from voltfold.models.grid.training.fitting.machine_search import starts_of, with_limits
from voltfold.models.grid.training.fitting.search import FROM_NEARBY_S, FROM_SCRATCH_S, GOOD, Search

Options = Mapping[str, Sequence[tuple[Part, ...]]]  # by role, the likeliest first
ROUNDS = 4
WORTH_A_ROUND = 0.9  # of the error before the last

MACHINE: Options = {
    GENERATOR: [(machine.ROUND_ROTOR, machine.SATURATION), (machine.ROUND_ROTOR,)],
    "exciter": [
        (exciter, *[machine.REGULATOR_EXTRAS[exciter.model]] * has_extras)
        for has_extras in (False, True)
        for exciter in (machine.DC_EXCITER, machine.STATIC_EXCITER)
    ],
    "governor": [(machine.GOVERNOR,), (machine.GOVERNOR, machine.GOVERNOR_LAGS), ()],
    "stabiliser": [(machine.SPEED_STABILISER,), (machine.POWER_STABILISER,), ()],
}
FOLLOWING: Options = {
    GENERATOR: [(following.CONVERTER,), (following.CONVERTER, following.LOW_VOLTAGE_LOGIC)],
    following.ELECTRICAL: [(part,) for part in following.ELECTRICAL_CONTROLS],
    following.PLANT: [
        (following.PLANT_CONTROL,),
        (following.PLANT_CONTROL, following.LINE_DROP),
        (following.PLANT_CONTROL, following.FREQUENCY_CONTROL),
        (),
    ],
}


def begin(search: Search, known: Kind, options: Options, values: Values) -> None:
    """With the first option for each role, beside the `known` parts."""
    first = [part for own in options.values() for part in own[0]]
    kind = known.plus(*first)
    search.offer(with_limits(search, search.fitted(kind, _starts(values, first), FROM_SCRATCH_S)))


def complete(search: Search, options: Options) -> None:
    """From the search's best fit."""
    for _ in range(ROUNDS):
        before = search.error()
        for role, own in options.items():
            for option in own:
                # A good fit can still lose parts.
                if search.worst_error() > GOOD or not option:
                    _try(search, role, option)
        if search.error() > WORTH_A_ROUND * before:
            return


def _try(search: Search, role: str, option: tuple[Part, ...]) -> None:
    """Afresh, and from the values that it has."""
    best = search.best
    kind = best.kind.without(role).plus(*option)
    if any(FEEDS.get(each, each) not in kind.roles for each in kind.roles):
        return
    if option or kind != best.kind:
        new = [part for part in option if part not in best.kind.parts]
        starts = [best.values, *_starts(best.values, new or option)]
        search.offer(with_limits(search, search.fitted(kind, starts, FROM_NEARBY_S)))


def _starts(values: Values, parts: Sequence[Part]) -> list[Values]:
    starts = [values] * 2
    for part in parts:
        starts = [starts_of(start, part)[-k] for k, start in enumerate(starts)]
    return starts
