"""How many numbers a request holds and sends, and the limits on them."""

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import sample_count
from voltfold.service.inference.requests import InferenceRequest
from voltfold.service.limits import limits


def reply_values(request: InferenceRequest, grid: Grid) -> int:
    """The numbers in each scenario's series. A plant is worked out unit by unit, and counts so."""
    buses = grid.size if request.buses is None else len(request.buses)
    widths = {
        "polar": 2 * buses,
        "sources": 3 * grid.unit_count,
        "units": 5 * grid.unit_count,
        "branches": 4 * len(grid.branches),
    }
    width = 2 * buses + sum(widths[name] for name in request.outputs)
    return sample_count(request.t_end_s, request.dt_s) * width


def voltage_values(request: InferenceRequest, grid: Grid) -> int:
    """Of each scenario. The engine writes those of all buses, which trust and flows need."""
    return sample_count(request.t_end_s, request.dt_s) * 2 * grid.size


def held_values(request: InferenceRequest, grid: Grid) -> int:
    """Of each scenario while it runs."""
    unsent = 0 if request.buses is None else voltage_values(request, grid)
    return reply_values(request, grid) + unsent


def check_size(request: InferenceRequest, grid: Grid, *, as_json: bool) -> None:
    most, count = limits(), len(request.scenarios)
    values = count * reply_values(request, grid) // (2 if request.precision == "single" else 1)
    if as_json and values <= most.npz_values.most:
        most.json_values.check(values, "scenarios", "ask for npz (Accept: application/x-npz)")
    (most.json_values if as_json else most.npz_values).check(values, "scenarios")
    most.samples.check(sample_count(request.t_end_s, request.dt_s), "dt_s")
    most.rollout_values.check(voltage_values(request, grid), "dt_s")
    if request.buses is not None:  # else the reply's size bounds these too
        most.computed_values.check(count * voltage_values(request, grid), "scenarios")
        most.scenario_buses.check(count * grid.size, "scenarios")
    devices = count * grid.unit_count
    if devices > most.own_devices.most and request.has_own_devices:
        raise most.own_devices.refusal("scenarios", devices)
