"""What the kernels are given, what they work in, and what they find."""

from typing import NamedTuple

from voltfold.grid_cases.arrays import Complexes, Indices, Reals

VM_MIN, VM_MAX, NADIR, CREST, ROCOF, SPREAD = range(PEAKS := 6)


class Stencil(NamedTuple):
    """Other times, each as a weighted sum of four samples in a row."""

    first: Indices  # (time,)
    weights: Reals  # (time, 4)


class Timing(NamedTuple):
    time_s: Reals
    spacing_s: Reals  # (time,) of its piece
    inner: Indices  # (time,) 1 if it has neighbours in its piece on both sides, else 0
    last_change: int  # the first sample after it
    window_s: float  # of the RoCoF
    window_starts: Stencil  # for each sample from `first_window` on
    first_window: int  # earlier ones start before t = 0
    corners: Stencil  # of the recovery envelope
    ringing: Stencil  # evenly spaced, after the last event
    ringing_windows: Reals  # (window, ringing time - 2)
    flow_samples: Indices  # the last of them is the run's last


class Sites(NamedTuple):
    """The buses and supplies of one operating point."""

    bus_counts: Reals  # (bus,) 1, or NaN if it does not
    equilibrium_pu: Reals  # (bus,) like the next four
    band_middle_pu: Reals  # of recovery
    band_half_width_pu: Reals
    vm_min_pu: Reals  # its own limit, or 0 if all have the same
    vm_max_pu: Reals
    hz_per_rad_s: Reals  # (unit,) NaN if it has no frequency of its own
    equilibrium_degree: Reals  # (supply,)
    members: Indices  # supplies, island by island
    first_member: Indices  # (island + 1,)


class Exemptions(NamedTuple):
    """Spans of samples in which buses do not count, unless they move by more than is allowed."""

    first_span: Indices  # (scenario + 1,)
    spans: Indices  # (span, 3) the first sample, the end, and the row of `allowed_pu`
    allowed_pu: Reals  # (row, bus) negative where a bus is not exempt


class Branches(NamedTuple):
    """Those with a rating."""

    ends: Indices  # (branch, 2)
    admittance_pu: Complexes  # (branch, 4) in the base case
    at_rest_pu: Complexes  # (branch, 2) the power into each end
    percent_per_pu: Reals
    first_switched: Indices  # (scenario + 1,) into the next two
    switched: Indices  # the branches that differ at the end, in rising order
    switched_pu: Complexes  # (switched, 4)


class Runs(NamedTuple):
    voltages: Complexes  # these two as in `Traces`
    units: Reals
    start: Complexes  # (scenario, bus) before any event
    start_turn_degree: Reals  # (scenario, unit)
    was_moving: Reals  # (scenario,) 1 if it had its first frequencies before t = 0 too, else 0
    error_share: Reals  # (scenario,)


class Given(NamedTuple):
    runs: Runs
    timing: Timing
    sites: Sites
    exemptions: Exemptions
    branches: Branches


class Curves(NamedTuple):
    """Each has a first axis for the scenarios that are read at once.

    They are NaN after a stop, and for a unit that is out, or that only follows the grid's angle.
    """

    vm_pu: Reals  # (time, bus); NaN too where the bus is dead or internal, or a fault excuses it
    offset_hz: Reals  # (time, unit) its rotor's or its inverter's frequency less the nominal one
    turn_degree: Reals  # (time, supply) its own angle less that in equilibrium, never wrapped
    spread_degree: Reals  # (time, island)
    derived: Reals  # (time, unit) room for the rates of change, and then for the ringing
    rows: Reals  # (2, the most elements of any kind) room for one value of each


class Peaks(NamedTuple):
    """Each (scenario, peak). A lowest value has its sign reversed. NaN if there is no sample."""

    value: Reals
    element: Indices
    at_s: Reals
    error: Reals  # of the interpolation
    span: Reals  # the largest of any curve, from its bottom to its top
    third: Reals  # the largest third difference of any curve that comes near the peak
    third_spacing_s: Reals  # of the samples there


class Largest(NamedTuple):
    """Over the elements, each (scenario, time). The value is NaN where none counts."""

    value: Reals
    element: Indices


class Figures(NamedTuple):
    peaks: Peaks
    moved_pu: Reals  # (scenario,) the furthest from equilibrium, like the next two
    moved_hz: Reals
    turned_degree: Reals
    swing_degree: Reals  # (scenario, time) the most that two connected supplies have turned apart
    turn_at_widest_degree: Reals  # (scenario, supply) at the sample nearest to the widest spread
    outside_band_pu: Largest
    from_last_pu: Largest  # from the last change on, like the next
    from_last_hz: Largest
    # Only with an envelope: minus the lowest voltage, at the samples and then at the corners; and
    # at the samples, with what a curve can hide between two of them.
    lowest_pu: Largest
    lowest_between_pu: Largest
    # By window of the ringing: the units' first and second differences, squared and summed.
    first_squares: Reals
    second_squares: Reals
    liveliest: Largest  # the unit with most of the first
    loading_percent: Reals  # (scenario, 3) the highest, and that less and plus the margins
    busiest: Indices  # (scenario,)
