"""The one function that reads all figures."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from voltfold.grid_cases.devices.equations import SPEED
from voltfold.models.grid.screening.metrics.kernels.curves import (
    blank_exempt,
    fill_magnitudes,
    fill_offsets,
    fill_rates,
    fill_spreads,
    fill_turns,
    interpolate,
)
from voltfold.models.grid.screening.metrics.kernels.flows import note_loading
from voltfold.models.grid.screening.metrics.kernels.jit import portable
from voltfold.models.grid.screening.metrics.kernels.peaks import fill_extremes, note_peak
from voltfold.models.grid.screening.metrics.kernels.records import (
    CREST,
    NADIR,
    PEAKS,
    ROCOF,
    SPREAD,
    VM_MAX,
    VM_MIN,
    Curves,
    Figures,
    Given,
)
from voltfold.models.grid.screening.metrics.kernels.series import (
    note_from_last,
    note_largest,
    note_lowest,
    note_outside_band,
    sum_ringing,
)
from voltfold.models.grid.simulation.cpu.kernels.jit import entry_point

# Of all that is compiled in, for the caches' keys.
_SOURCES = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
SOURCE_DIGEST = hashlib.sha256(repr((_SOURCES, SPEED)).encode()).hexdigest()


def _keyed_on(digest: str) -> Callable[..., int]:
    # One long function: Numba optimises all callees again at each level of calls.
    def read_some(
        given: Given, curves: Curves, out: Figures, start: int, end: int, room: int
    ) -> int:
        """The scenarios from `start` to `end`, in turn in the `curves` of number `room`."""
        runs, timing, sites = given.runs, given.timing, given.sites
        time_s, inner = timing.time_s, timing.inner
        vm_pu, offset_hz, turns = (
            curves.vm_pu[room],
            curves.offset_hz[room],
            curves.turn_degree[room],
        )
        spreads, derived, rows = curves.spread_degree[room], curves.derived[room], curves.rows[room]
        row, none = rows[0], time_s[:0]

        for k in range(start, end):
            voltages = runs.voltages[k]
            fill_magnitudes(voltages, sites.bus_counts, vm_pu)
            blank_exempt(given.exemptions, k, runs.start[k], vm_pu)
            fill_offsets(runs.units[k], sites.hz_per_rad_s, offset_hz)
            fill_turns(offset_hz, voltages, runs.start_turn_degree[k], time_s, inner, turns)
            out.turned_degree[k] = fill_spreads(turns, sites, spreads, out.swing_degree[k])
            starts, first = timing.window_starts, timing.first_window
            fill_rates(offset_hz, runs.was_moving[k], timing.window_s, starts, first, derived)

            for peak in range(PEAKS):
                own, centres, levels = vm_pu, none, none
                if peak <= VM_MAX:
                    centres = sites.equilibrium_pu
                    levels = sites.vm_min_pu if peak == VM_MIN else sites.vm_max_pu
                else:
                    own = offset_hz if peak <= CREST else derived if peak == ROCOF else spreads
                sign = -1.0 if peak == VM_MIN or peak == NADIR else 1.0  # noqa: SIM109
                if (
                    peak != VM_MAX and peak != CREST
                ):  # those have the extremes of the peak before them
                    furthest = fill_extremes(own, len(time_s), centres, rows)
                    if sign < 0:
                        (out.moved_pu if peak == VM_MIN else out.moved_hz)[k] = furthest
                # A kink in a voltage matters only near the extreme. A frequency must be smooth
                # throughout, as the angles and the RoCoF come from it.
                near, spacing_s = peak <= VM_MAX, timing.spacing_s
                note_peak(
                    own, sign, levels, near, rows, time_s, spacing_s, inner, out.peaks, k, peak
                )

            widest_s, nearest = out.peaks.at_s[k, SPREAD], 0
            for t in range(len(time_s)):
                if abs(time_s[t] - widest_s) < abs(time_s[nearest] - widest_s):
                    nearest = t
            for supply in range(turns.shape[1]):
                out.turn_at_widest_degree[k, supply] = turns[nearest, supply]

            middle_pu, half_width_pu = sites.band_middle_pu, sites.band_half_width_pu
            note_outside_band(vm_pu, middle_pu, half_width_pu, rows, out.outside_band_pu, k)
            note_from_last(vm_pu, timing.last_change, row, out.from_last_pu, k)
            note_from_last(offset_hz, timing.last_change, row, out.from_last_hz, k)
            if out.lowest_pu.value.shape[1]:
                note_lowest(
                    vm_pu, inner, timing.corners, row, out.lowest_pu, out.lowest_between_pu, k
                )

            for j in range(len(timing.ringing.first)):
                interpolate(offset_hz, timing.ringing, j, derived[j])
            for window in range(len(timing.ringing_windows)):
                sum_ringing(
                    derived, offset_hz[len(time_s) - 1], timing.ringing_windows[window], rows
                )
                note_largest(row, offset_hz.shape[1], 1.0, out.liveliest, k, window)
                firsts = seconds = 0.0
                for unit in range(offset_hz.shape[1]):
                    firsts, seconds = firsts + rows[0, unit], seconds + rows[1, unit]
                out.first_squares[k, window], out.second_squares[k, window] = firsts, seconds

            share, percent = runs.error_share[k], out.loading_percent[k]
            out.busiest[k] = note_loading(
                voltages, timing.flow_samples, given.branches, k, share, percent
            )
        return len(digest)

    return read_some


read_some = portable(_keyed_on(SOURCE_DIGEST))  # for a GPU's kernel to call
read_some_on_cpu = entry_point(_keyed_on(SOURCE_DIGEST))
