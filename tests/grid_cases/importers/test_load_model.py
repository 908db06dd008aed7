"""How loads follow the voltage in a transient."""

import json
from functools import cache

import numpy as np
import pandapower as pp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from grid_cases.importers.samples import branch, bus, case, feeder, gen, read, reported, voltage
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import from_pandapower
from voltfold.grid_cases.importers.dynamics import Dynamics, with_dynamics
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.network.power_balance import generation_pu

EXPONENTS = {"power": 0, "current": 1, "impedance": 2}
# A load beside a source, one that supplies reactive power, and one that generates.
DEMAND_PU = np.array([0, 0.2 + 0.1j, 0.8 - 0.2j, -0.1 + 0.3j])
CHAIN = case(
    [bus(1, 3), bus(2, 2, pd=20, qd=10), bus(3, pd=80, qd=-20), bus(4, pd=-10, qd=30)],
    [gen(1, vg=1.05), gen(2, pg=30, vg=1.03)],
    [branch(1, 2, r=0.01), branch(2, 3, r=0.02), branch(3, 4)],
)
# Bus 2 is at 0.6 pu, which its load's current takes off the source's 1 pu.
SAGGING = case([bus(1, 3), bus(2, qd=240)])


@cache
def plain():
    return read(CHAIN)


def normalised(weights):
    return {kind: weight / sum(weights.values()) for kind, weight in weights.items()}


weights = st.dictionaries(st.sampled_from(list(EXPONENTS)), st.floats(0, 1), min_size=1)
shares = weights.filter(lambda each: any(each.values())).map(normalised)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.dictionaries(st.sampled_from("pq"), shares, min_size=1), st.floats(0.75, 1.3))
def test_any_shares_keep_the_operating_point_and_set_the_answer_to_a_voltage_step(model, ratio):
    grid = load_grid(dump_grid(read(CHAIN, load_model=model)))
    v = grid.operating_point
    assert_array_equal(v, plain().operating_point)
    assert grid.sources == plain().sources
    assert_allclose(grid.source_power_pu, plain().source_power_pu, rtol=0, atol=1e-14)
    assert_allclose(generation_pu(grid.admittance, grid.loads, v)[2:], 0, atol=1e-13)
    p, q = (
        sum(share * ratio ** EXPONENTS[kind] for kind, share in each.items())
        for each in (model.get(part, {"power": 1}) for part in "pq")
    )
    stepped_pu = grid.loads.consumption_pu(ratio * np.abs(v))
    assert_allclose(stepped_pu, p * DEMAND_PU.real + 1j * q * DEMAND_PU.imag, rtol=0, atol=1e-14)


@pytest.mark.parametrize("word", EXPONENTS)
def test_a_word_a_mapping_and_json_give_the_same_grid(word):
    model = {"p": {word: 1}, "q": {word: 1.0}}
    grids = [read(CHAIN, load_model=each) for each in (word, model, json.dumps(model))]
    assert len({dump_grid(grid) for grid in grids}) == 1
    assert reported(grids[0], f"load_model: P and Q as constant {word}.")
    assert reported(grids[0], "net generation", "(1): 4.")
    assert not reported(plain(), "load_model")


def test_rounded_shares_do_not_move_the_operating_point():
    grid = read(CHAIN, load_model={"p": dict.fromkeys(EXPONENTS, 0.33333)})
    assert_allclose(grid.loads.consumption_pu(abs(grid.operating_point)), DEMAND_PU, atol=1e-15)
    assert reported(grid, "P as 33.33% constant power + 33.33% constant current", "Q as in the")


def test_a_nets_own_model_solves_the_power_flow_and_holds_for_the_part_left_out():
    net = feeder()
    net.load[["const_z_p_percent", "const_i_q_percent"]] = 100.0
    own = from_pandapower(net, "own")
    for grid in (
        from_pandapower(net, "live", load_model={"p": {"power": 1}}),
        read(pp.to_json(net), load_model={"p": {"power": 1}}),
    ):
        assert_allclose(grid.operating_point, own.operating_point, rtol=0, atol=1e-12)
        solved_pu = abs(voltage(grid, 3))
        assert abs(solved_pu - 1) > 0.01
        drawn_mva = 10 * grid.loads.consumption_pu(np.full(4, 0.8))[grid.bus_rows["3"]]
        assert drawn_mva == pytest.approx(4 * solved_pu**2 + 0.8j)


@pytest.mark.parametrize("load_model", ["impedance", {"q": {"impedance": 1}}])
def test_an_impedance_may_start_below_the_break(load_model):
    grid = read(SAGGING, load_model=load_model)
    assert (voltage(grid, 2), grid.loads.break_pu) == (pytest.approx(0.6), 0.7)
    for vm_pu in (0.3, 0.6, 0.9):
        drawn_pu = grid.loads.consumption_pu(np.full(2, vm_pu))[1]
        assert drawn_pu == pytest.approx(2.4j * (vm_pu / 0.6) ** 2)


@pytest.mark.parametrize(
    "load_model", ["current", {"p": {"impedance": 1}}, {"q": {"impedance": 0.9, "power": 0.1}}]
)
def test_any_other_load_may_not(load_model):
    with pytest.raises(InputError, match=r"load_break_pu: the load at bus 2 .* load_model"):
        read(SAGGING, load_model=load_model)


def test_a_files_impedance_below_the_break_is_refused_once_it_is_made_constant_power():
    net = feeder()
    net.load[["const_z_p_percent", "const_z_q_percent"]] = 100.0
    net.ext_grid["vm_pu"] = 0.9
    from_pandapower(net, "own", load_break_pu=1)
    with pytest.raises(InputError, match=r"^load_break_pu: "):
        from_pandapower(net, "power", load_break_pu=1, load_model="power")


def test_stability_is_judged_under_the_load_model():
    """A steep voltage droop lets this load collapse the voltage, unless it is an impedance."""
    power, impedance = (
        read(SAGGING, load_break_pu=0, load_model=word) for word in ("power", "impedance")
    )
    dynamics = Dynamics.model_validate({"all": {"type": "droop", "k_q": 1}})
    assert reported(with_dynamics(impedance, dynamics), "as constant impedance")
    with pytest.raises(InputError, match="make the grid unstable"):
        with_dynamics(power, dynamics)


@pytest.mark.parametrize(
    ("load_model", "words"),
    [
        *((each, "must be impedance, current, power, or") for each in ("", "zip", {}, 1, ["p"])),
        ('{"p": ', "not valid JSON"),
        ('{"p": ' + "[" * 1900, "not valid JSON"),
        ('{"p": {"power": ' + "1" * 5000 + "}}", "must be impedance"),
        ('{"p": {"power": 0, "power": 1}}', "'power' twice"),
        ({"impedance": 1}, "'impedance' is not a known field; give p, q or both"),
        ({"p": {"z": 1}}, "'z' is not a known field of p"),
        ({"p": "current"}, "p must hold shares"),
        ({"p": {"power": 1}, "q": None}, "q must hold shares"),
        ({"p": {}}, "shares of p must add up to 1, but add up to 0."),
        ({"q": {"power": 0.5, "current": 0.6}}, "shares of q must add up to 1, but add up to 1.1"),
        ({"p": {"power": -0.5, "current": 1.5}}, "p.power must be a number from 0 to 1"),
        *(({"q": {"current": each}}, "q.current must be") for each in (100, True, "1", None)),
        ('{"p": {"power": NaN}}', "p.power must be a number"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_load_model_is_refused_before_the_file_is_read(load_model, words):
    with pytest.raises(InputError) as refused:
        read("", load_model=load_model)
    assert refused.value.field == "load_model"
    assert words in refused.value.problem
