"""Machines' inertia, droop and gain, from windows as they are measured; and what follows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from augmented_machines import EVENTS, TRUE, augmented, terminal_of, true_run, window_of
from stated_machines import CONTROLLED, SOLAR, three_machines, with_device
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.scenarios.events import LoadStep, SetpointStep, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario, Window, sample_times
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.estimation.estimator import Estimator, power_curves
from voltfold.models.grid.estimation.settings import EncoderCard, Ranges, TrainedEncoder
from voltfold.models.grid.estimation.storing import with_estimates
from voltfold.models.grid.estimation.trust_reasons import estimate_reasons
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import given_parameters, roll_out
from voltfold.models.grid.surrogate.errors import errors_between
from voltfold.models.grid.surrogate.tuning import Tuning

TIME_S = sample_times(3, 0.02)
LATER = (LoadStep(at_s=0.5, bus="17", dp_mw=15),)
EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="module")
def model():
    return augmented()[0]


def checked(model, window, inertia_error=0.01, true=TRUE, **options):
    """Each value that is given must lie in its interval, and the inertias must be given."""
    found = model.estimate(window, **{"refine": True} | options)
    measured = found.reading.sources
    errors = (found.parameters - model.tuning.table_of(true, "true"))[measured]
    assert not (np.abs(errors) > 3 * found.uncertainty[measured]).any()
    assert np.abs(errors[:, 0] / found.parameters[measured, 0]).max() < inertia_error
    return found


def error_of(rollouts, true):
    counted = np.ones((1, len(true)), dtype=bool)
    return errors_between(rollouts.voltages[:1], true[None], true[:1], counted).worse[0]


@pytest.mark.parametrize(("refine", "error"), [(False, 0.03), (True, 0.005)])
def test_all_voltages_give_what_each_unit_has(model, refine, error):
    found = checked(model, window_of(true_run()), error, refine=refine)
    assert {bus: set(own) for bus, own in model.tuning.by_bus(found.parameters).items()} == {
        bus: set(own) for bus, own in TRUE.items()
    }
    assert (estimate_reasons(model.estimator, found), found.reading.notes) == ([], ())
    for _, (measured, before, after) in power_curves(found).values():
        assert np.std(after - measured) < 0.2 * np.std(before - measured)


@pytest.mark.parametrize("events", [EVENTS, ()])
def test_one_terminal_is_enough_even_without_its_events(model, events):
    found = checked(model, terminal_of(true_run(), 1, events))
    assert list(model.tuning.by_bus(found.parameters)) == ["2"]
    assert any("jumps 0.21, 0.29 s" in note for note in found.reading.notes) == (not events)


def test_an_unlisted_fault_that_ends_off_the_middle_of_two_frames_does_not_mislead(model):
    fault = EVENTS[0].model_copy(update={"at_s": 0.202, "clear_s": 0.298})
    checked(model, terminal_of(true_run((fault,)), 1, ()), 0.03)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    offset_hz=st.floats(-0.1, 0.1), seed=st.integers(0, 99), rate_hz=st.sampled_from([30, 50, 200])
)
def test_a_frame_off_nominal_and_ratio_errors_do_little_harm(offset_hz, seed, rate_hz):
    run, rng, model = true_run(dt_s=1 / rate_hz), np.random.default_rng(seed), augmented()[0]
    frame = np.exp(1j * (seed + 2 * np.pi * offset_hz * run.time_s))[:, None]
    whole, terminal = window_of(run, samples=slice(None)), terminal_of(run, 2)
    rows = run.grid.source_rows
    for window in (whole, replace(whole, voltages=whole.voltages[:, rows], rows=rows), terminal):
        ratios = rng.uniform(0.998, 1.002, window.voltages.shape[1])
        found = model.estimate(
            replace(window, voltages=window.voltages * frame * ratios), refine=True
        )
        true = model.tuning.table_of(TRUE, "true")
        assert np.nanmax(np.abs(found.parameters / true - 1)[:, 0]) < 0.02


def test_a_window_may_start_in_a_small_swing_or_in_a_large_one(model):
    nudge = LoadStep(at_s=0, bus="17", dp_mw=0.5), LoadStep(at_s=0.3, bus="17", dp_mw=-0.5)
    later = tuple(e.model_copy(update={k: v + 1 for k, v in e if k.endswith("_s")}) for e in EVENTS)
    run = true_run(nudge + later, 7)
    checked(model, window_of(run, later, slice(50, 301)))
    checked(model, window_of(run, later, slice(100, 351)), 0.05)


def test_a_window_at_another_dispatch_needs_its_snapshot_unless_it_is_a_terminal(model):
    snapshot = redispatched(model.grid, Dispatch(load_scale=0.8))
    run = true_run(snapshot=snapshot)
    with pytest.raises(InputError, match="name the snapshot"):
        model.estimate(window_of(run))
    checked(model, window_of(run), snapshot=snapshot)
    checked(model, terminal_of(run, 1))


def test_what_a_window_does_not_show_is_left_out(model):
    still = model.estimate(window_of(true_run(()), ()), refine=True)
    assert np.isnan(still.parameters).all()
    trip = (TripSource(at_s=0.21, bus="3"),)
    found = model.estimate(window_of(true_run(trip), trip), refine=True)
    assert list(model.tuning.by_bus(found.parameters)) == ["1", "2"]
    assert estimate_reasons(model.estimator, found) == []
    tripped = model.estimate(terminal_of(true_run(trip), 2, trip), refine=True)
    [reason] = estimate_reasons(model.estimator, tripped)
    assert "shows no parameter" in reason


def test_a_set_point_that_moved_unreported_is_outside_and_a_reported_one_is_not(model):
    events = (*EVENTS, SetpointStep(at_s=2.01, bus="2", dp_mw=15))
    run = true_run(events)
    [reason] = estimate_reasons(model.estimator, model.estimate(window_of(run), refine=True))[:1]
    assert "bus 2: no parameters make the model follow" in reason
    assert estimate_reasons(model.estimator, checked(model, window_of(run, events))) == []


def test_a_history_goes_on_with_all_states_and_on_the_network_that_its_events_left(model):
    run = true_run((*EVENTS, LATER[0].model_copy(update={"at_s": 3.5})), 6)
    true, window = run.voltages[0, 150:], window_of(run, samples=slice(151))
    ours = model.fine.roll_out([Scenario(events=LATER, history=window)], TIME_S)
    trust = model.fine.trust(ours)
    assert trust.inside[0]
    assert error_of(ours, true) < min(trust.error[0], 0.02)
    trip = (EVENTS[1].model_copy(update={"at_s": 0}), *LATER)
    without = Scenario(true[0], events=trip, parameters=TRUE)
    assert error_of(model.fine.roll_out([without], TIME_S), true) > 0.2
    with pytest.raises(InputError, match=r"history\.terminal"):
        model.roll_out([Scenario(history=terminal_of(run, 1))], TIME_S)


def test_parameters_are_inside_where_they_were_validated_and_their_uncertainty_counts(model):
    doubts = [{"2": {"inertia_s": deviation}} for deviation in (0.04, 1.0)]
    scenarios = [
        Scenario(events=EVENTS, parameters=TRUE, uncertainty=each) for each in (None, *doubts)
    ]
    for own in ({"inertia_s": 1.5}, {"damping_pu": 3}):
        scenarios.append(Scenario(events=EVENTS, parameters={"2": own}))
    ours = model.fine.roll_out(scenarios, TIME_S)
    inside, errors, reasons = model.fine.trust(ours)
    assert inside.tolist() == [True, True, False, False, False]
    assert error_of(ours, true_run(t_end_s=3).voltages[0]) < errors[0] < errors[1] / 2
    assert "uncertainty of the estimated" in reasons[2][0]
    assert "inertia_s of 1.5 is outside the validated range, 1.6 to 6" in reasons[3][0]
    assert "validated only with those that it learned" in reasons[4][0]


def test_a_stored_estimate_is_the_models_own_and_keeps_the_ranges_and_the_uncertainty(model):
    found, by_bus = model.estimate(window_of(true_run()), refine=True), model.tuning.by_bus
    stored, card = with_estimates(
        *augmented(), by_bus(found.parameters), by_bus(5 * found.uncertainty)
    )
    assert stored.tuning.values == pytest.approx(found.parameters, nan_ok=True)
    assert card.source_parameters["2"]["inertia_s"] == pytest.approx(2.2, rel=0.01)
    ranges = [m.estimator.bounds * m.tuning.values[..., None] for m in (model, stored)]
    assert ranges[0] == pytest.approx(ranges[1], nan_ok=True)
    ours = [m.fine.roll_out([Scenario(events=EVENTS)], TIME_S) for m in (model, stored)]
    estimates = model.fine.trust(ours[0]).error[0], stored.fine.trust(ours[1]).error[0]
    assert error_of(ours[1], true_run(t_end_s=3).voltages[0]) < estimates[1] > 2 * estimates[0]
    checked(stored, window_of(true_run()))
    with pytest.raises(InputError, match="outside the validated range"):
        with_estimates(*augmented(), {"2": {"inertia_s": 40}}, {})


def fitted(grid, own, events):
    """With no networks, on a window of the grid's simulator."""
    tuning, time_s = Tuning(grid, grid.units), sample_times(5, 0.02)
    card = EncoderCard(scale=Ranges(**dict.fromkeys(tuning.names, (0.4, 2))))
    run = roll_out(
        CompiledEngine.simulator(grid), [Scenario(events=events, parameters=own)], time_s
    )
    window = Window(time_s, run.voltages[0], events=events)
    found = Estimator(tuning, TrainedEncoder(card, {})).estimate(grid, window, "refined")
    return tuning.by_bus(found.parameters)


def test_the_units_of_a_plant_count_as_one():
    units = {"A": {"device": CONTROLLED}, "B": {"device": CONTROLLED, "rating_share": 2}}
    found = fitted(with_device(three_machines(), "2", Plant(units=units)), TRUE, EVENTS)
    assert found["2"] == pytest.approx(TRUE["2"], rel=0.02)


def test_a_plants_value_scales_unlike_units_as_its_estimate_does():
    governor = CONTROLLED.governor.model_copy(update={"droop_pu": 0.1})
    heavy = CONTROLLED.model_copy(update={"inertia_s": 8, "governor": governor})
    units = {"A": {"device": CONTROLLED, "rating_share": 3}, "B": {"device": heavy}}
    grid = with_device(three_machines(), "2", Plant(units=units))
    # Its own are an inertia of 5 s, and a droop of 1 / 17.5.
    own = {"2": {"inertia_s": 2.5, "droop_pu": 1.4 / 17.5}}
    multiples, _ = Tuning(grid, grid.units).given([Scenario(parameters=own)])
    assert multiples[0, 1:3, :2] == pytest.approx(np.array([[0.5, 1.4]] * 2))
    found = fitted(grid, own, EVENTS)["2"]
    assert found == pytest.approx(own["2"] | {"avr_gain": 50}, rel=0.02)
    [numbers] = given_parameters(grid, grid.units, [Scenario(parameters=own)]).parameters
    inertias_s = [numbers[grid.units.parameter_place(k, "inertia_s").start] for k in (1, 2)]
    assert inertias_s == pytest.approx([2, 4])


def test_a_plants_inertia_is_on_the_rating_of_its_machines_alone():
    units = {"G": {"device": CONTROLLED, "rating_share": 3}, "PV": {"device": SOLAR}}
    grid = with_device(three_machines(), "2", Plant(units=units))
    tuning = Tuning(grid, grid.units)
    assert (tuning.values[1, 0], tuning.ratings_mva[1]) == pytest.approx((4, 75))


def test_the_standard_models_of_a_dyr_file_are_read():
    raw, dyr = ((EXAMPLES / f"two_area.{suffix}").read_bytes() for suffix in ("raw", "dyr"))
    grid = import_grid("two-area", raw, dyr=dyr)
    bus, own = grid.sources[1].bus, {"inertia_s": 4.0, "droop_pu": 0.07, "avr_gain": 120.0}
    step = LoadStep(at_s=0.21, bus=grid.bus_ids[grid.load_rows[2]], dp_mw=80, dq_mvar=80)
    assert fitted(grid, {bus: own}, (step,))[bus] == pytest.approx(own, rel=0.02)


def test_a_learned_machine_is_on_the_files_rating_and_its_droop_has_its_damping_in_it():
    stated = three_machines()
    sources = (replace(s, device=Droop(), nameplate_pu=0.8 * s.rating_pu) for s in stated.sources)
    tuning = Tuning(replace(stated, sources=tuple(sources)), stated.units)
    expected = {"inertia_s": 4 / 0.8, "droop_pu": 0.8 / (1 / 0.05 + 2), "avr_gain": 50}
    assert tuning.by_bus(tuning.values)["2"] == pytest.approx(expected)
    multiples, others = tuning.given(
        [Scenario(parameters={"2": {"droop_pu": 2 * expected["droop_pu"]}})]
    )
    numbers = (others * tuning.factors(multiples))[0]
    places = (stated.units.parameter_place(1, name) for name in ("governor.droop_pu", "damping_pu"))
    assert np.concatenate([numbers[place] for place in places]) == pytest.approx([0.1, 1])
