"""What becomes of a DYR file's records, and what the report says of them."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grid_cases.importers.psse.raw_samples import TWO_AREA, bus, line, load, raw, unit
from stated_machines import unit_curves
from voltfold.grid_cases.devices.model import REMOTE_BUS, SECOND_BUS, SECOND_ID, UNUSED
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.importers.dynamics import Dynamics, with_dynamics
from voltfold.grid_cases.importers.psse.dyr.models import standard_models
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, TripSource

EXAMPLE = TWO_AREA.with_suffix(".dyr").read_text()
# An infinite bus, and at bus 2 two units in service and one out of it.
RAW = raw(
    buses=[bus(1, 3), bus(2, 2), bus(3)],
    loads=[load(3, 150, 20)],
    units=[
        unit(1),
        unit(2, 120, id="A"),
        unit(2, 40, id="B", mbase=100),
        unit(2, id="C", status=0),
    ],
    lines=[line(1, 3), line(2, 3)],
)
GENROU = "8 0.03 0.4 0.05 6.5 1 1.8 1.7 0.3 0.55 0.25 0.2 0 0"
MACHINES = f"1 'GENCLS' 1 0 0 /\n2 'GENROU' A {GENROU} /\n2 'GENCLS' B 4 2 /\n"
SEXS = "2 'SEXS' A 0.1 10 100 0.1 0 5 /\n"
IEEEST = "2 'IEEEST' A {} {} 0 0 0 0 0 0 0.2 0.05 0 0 10 10 5 0.1 -0.1 0 0 /\n"


def read(dyr, case=RAW):
    return import_grid("case", case.encode(), dyr=dyr if isinstance(dyr, bytes) else dyr.encode())


def parts(grid, name):
    """Of the stored grid: the type of each, with a question mark if it is assumed."""
    grid = load_grid(dump_grid(grid))
    [found] = (each for each in grid.units.units if each.name == name)
    assumed = grid.sources[grid.source_at(found.bus, "bus")].assumed_roles(found)
    return " ".join(model.type + "?" * (role in assumed) for role, model in found.models.items())


def reported(grid, pattern):
    return any(re.search(pattern, each) for each in grid.report)


def test_each_layout_names_its_models_own_parameters_once():
    for _, model in standard_models().values():
        fields = [
            f for f in model.record.values() if f not in (UNUSED, REMOTE_BUS, SECOND_BUS, SECOND_ID)
        ]
        assert len(set(fields)) == len(fields)
        assert set(fields) <= model.model_fields.keys()


def test_the_example_is_wholly_stated_and_stable_with_nothing_to_remark():
    grid = with_dynamics(read(EXAMPLE, TWO_AREA.read_text()), None)
    assert not grid.dynamics_assumed
    assert parts(grid, "1:1") == "genrou tgov1 ieeest exst1"
    assert [
        each for each in grid.report if "power flow" not in each and "solution" not in each
    ] == [
        "Standard models in the DYR file: EXST1 (3), GAST (1), GENROU (4), IEEEST (2), IEEET1 (1),"
        " TGOV1 (3)."
    ]


def test_units_keep_their_own_base_output_and_source_impedance():
    grid = read(MACHINES)
    assert grid.units.ratings_pu.tolist() == [2, 2, 1]
    assert grid.units.impedance_pu == pytest.approx([0.125j, 0.125j, 0.25j])
    ours = unit_curves(grid, [Fault(at_s=1, clear_s=1.1, bus="2")])
    assert ours["p_mw"][0, 1:] == pytest.approx([120, 40])
    assert ours["speed_deviation_pu"][110] == pytest.approx([0, 0.06 / 13, 0.04 / 8], rel=0.02)


def test_the_same_models_can_be_stated_as_json():
    case, from_file = TWO_AREA.read_text(), read(EXAMPLE, TWO_AREA.read_text())
    devices = {s.bus: s.device.model_dump(exclude_none=True) for s in from_file.sources}
    del devices["4"]["governor"]["fuel_s"]
    dynamics = Dynamics.model_validate_json(json.dumps({"devices": devices}))
    stated = with_dynamics(import_grid("case", case.encode()), dynamics)
    assert [s.device for s in stated.sources] == [s.device for s in from_file.sources]
    assert [s.assumed for s in stated.sources] == [False, False, False, True]
    assert parts(stated, "4:1") == "genrou gast? ieeet1"


@pytest.mark.parametrize(
    ("records", "expected", "report"),
    [
        (
            "2 'GGOV1' A 1 1 /\n2 'GGOV1' C 1 /",
            "genrou generic_governor?",
            r"GGOV1 \(2\), from line 4",
        ),
        ("2 'SCRX' A 1 /\n2 'STAB2A' A /", "genrou generic_stabiliser? static_exciter?", "SCRX .1"),
        (SEXS + "2 'GENTPJU1' A 1 /", "round_rotor? sexs", "generic machine stands in.* 2:A"),
        ("2 'USRMDL' A 'MINE' 5 0 0 1 0 0 7 /", "genrou generic_governor?", r"MINE \(1\).*user-wr"),
        ("2 'USRMDL' A 'SEXS' 4 0 0 1 0 0 7 /", "genrou static_exciter?", r"SEXS \(1\).*user-wr"),
        (SEXS + "2 'MAXEX2' A 1 /", "genrou sexs?", r"MAXEX2 \(1\).* 2:A is marked assumed"),
        (SEXS + "2 'Q7' A 1 /", "genrou generic_governor? sexs", r"Q7 \(1\).*purpose is unknown"),
        ("2 'CLODBL' A 1 /", "genrou", r"CLODBL \(1\).*not simulated"),
        ("2 'USRLOD' A 'MOTOR' 12 1 0 1 0 0 0 7 /", "genrou", r"MOTOR \(1\).*not simulated"),
        ("9 'USRMSC' 'RELAY' 512 2 /", "genrou", r"RELAY \(1\).*not simulated"),
        ("99 'GGOV1' 1 1 /", "genrou", r"GGOV1 \(1\).*not simulated"),
        ("Line 'Toggle' Line_8 2.0 /", "genrou", r"Toggle \(1\).*not simulated"),
        ("2 'GENROU' C nonsense /", "genrou", r"out of service.*: 2:C"),
        (SEXS + SEXS.replace("100", "50"), "genrou sexs", r"replaces \(1\): SEXS of 2:A \(line 4"),
        (IEEEST.format(1, 0), "genrou", r"left out.*IEEEST of 2:A \(line 4"),
        (SEXS.replace(" A ", " B "), "genrou", r"left out.*SEXS of 2:B \(line 4"),
        (SEXS + IEEEST.format(2, 3), "genrou ieeest? sexs", r"remote.*IEEEST of 2:A \(line 5"),
        (SEXS + IEEEST.format(2, 2), "genrou ieeest sexs", r"IEEEST \(1\)"),
        (SEXS + IEEEST.format(1, 3), "genrou ieeest sexs", r"IEEEST \(1\)"),
        ("checked by planning\n" + SEXS, "genrou sexs", r"no record.*\(1\): 4\."),
        (SEXS.replace("0.1 0 5", "1e-6 0 5"), "genrou sexs", r"as 0.001 s.*SEXS of 2:A \(line 4"),
    ],
)
def test_nothing_is_skipped_in_silence(records, expected, report):
    grid = read(MACHINES + records)
    assert parts(grid, "2:A") == expected
    assert grid.dynamics_assumed == ("?" in expected)
    assert reported(grid, report), grid.report


def test_a_unit_with_no_record_gets_a_whole_generic_machine_and_its_neighbour_stays_stated():
    grid = read(MACHINES.replace("2 'GENCLS' B 4 2 /\n", ""))
    assert parts(grid, "2:B") == "round_rotor? generic_governor? static_exciter?"
    assert parts(grid, "2:A") == "genrou"
    assert reported(grid, r"no machine or inverter record.*: 2:B\.")


def test_the_second_shaft_of_a_cross_compound_turbine_is_assumed():
    ieeeg1 = "2 'IEEEG1' A 2 'B' 20 0 0 0.2 1 -1 1 0 0.3 0.7 0 7 0 0.3 0 0 0 0 0 0 /"
    grid = read(MACHINES + ieeeg1)
    assert (parts(grid, "2:A"), parts(grid, "2:B")) == ("genrou ieeeg1", "gencls generic_governor?")
    assert reported(grid, r"cross-compound.*2:B \(line 4\)")


def test_a_unit_that_starts_outside_its_limits_is_named_and_still_rests():
    grid = read(MACHINES + "2 'TGOV1' A 0.05 0.4 0.5 0 2 7 0 /")
    assert reported(
        grid, "line 4: the TGOV1 .* 2:A .* the valve is 0.6 pu .* above the limit of 0.5"
    )
    assert np.abs(unit_curves(grid, t_end_s=10)["voltages"] - grid.operating_point).max() < 1e-9


def test_the_shortest_lags_can_be_simulated():
    hygov = "2 'HYGOV' A 0.05 0.3 5 0 1e-5 0.2 1 0 1 1.2 0.5 0.08 /"
    fault = [Fault(at_s=0.1, clear_s=0.2, bus="3")]
    short, none = (
        unit_curves(read(MACHINES + SEXS.replace("0.1 0 5", f"{te} -99 99") + hygov), fault)
        for te in (1e-6, 0)
    )
    assert short["voltages"] == pytest.approx(none["voltages"], abs=1e-3)


def test_a_vanishing_coefficient_is_0_in_a_file_and_refused_as_json():
    plain = MACHINES + SEXS + IEEEST.format(1, 0)
    assert read(plain.replace("0 0 0 0.2", "0 0 5e-324 0.2")).sources == read(plain).sources
    device = {"type": "genrou", "exciter": {"type": "sexs", "lag_s": 5e-324}}
    with pytest.raises(InputError, match="a time constant of almost 0"):
        with_dynamics(read(plain), Dynamics(devices={"2": device}))


def test_a_stabiliser_on_bus_frequency_acts_like_one_on_speed_when_all_slow_down_together():
    dyr, step = MACHINES.replace("1 0 0 /", "1 5 9 /") + SEXS, [LoadStep(at_s=0, bus="3", dp_mw=5)]
    none, speed, frequency = (
        unit_curves(read(dyr + more), step, 6, 2)["field_voltage_pu"][1:, 1]
        for more in ("", IEEEST.format(1, 0), IEEEST.format(2, 0))
    )
    assert frequency - none == pytest.approx(speed - none, rel=0.1)


def test_an_unstable_file_is_reported_and_not_refused_also_beside_dynamics():
    grid = read(MACHINES.replace("B 4 2", "B 4 -200"))
    for dynamics in (None, Dynamics(ratings_mva={"1": 300})):
        assert reported(
            with_dynamics(grid, dynamics), "unstable .* at bus 2. It is simulated as it"
        )


def test_events_find_a_unit_behind_the_step_up_transformer_of_its_record():
    case = RAW.replace("100,0,0.25,0, 0, 1", "100,0,0.25,0, 0.1, 1")
    grid, trips = read(MACHINES, case), {}
    for id in ("B", None):
        trips[id] = unit_curves(grid, [TripSource(at_s=0, bus="2", unit=id)], 0.1)["p_mw"][-1] == 0
    assert [each.name for each in grid.units.units] == ["1:1", "2:A", "2:B"]
    assert (trips["B"].tolist(), trips[None].tolist()) == ([0, 0, 1], [0, 1, 1])


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (SEXS[:20], "line 4: the SEXS record of unit 2:A does not end in a slash.*cut short"),
        (SEXS.replace("/", "") + SEXS, "line 4: .* 2:A does not end in a slash before line 5"),
        ("2 'GGOV1' A 1\n" + SEXS, "line 4: the GGOV1 .* slash before line 5"),
        (
            SEXS.replace(" 5 ", " "),
            "line 4: the SEXS record of unit 2:A has too few values: 5 of 6",
        ),
        (SEXS.replace(".", ","), "line 4: .* 2:A has too many values.*decimal mark"),
        (SEXS.replace("100", "1OO"), "line 4: .* 2:A has K = '1OO', which is not a number"),
        (SEXS.replace("10 ", "-10 "), "line 4: .* 2:A has TB = -10, but it should be greater"),
        (SEXS.replace(" A ", " Z "), "line 4: .* 2:Z is for a unit that does not exist.* A, B, C"),
        (SEXS.replace("2 '", "3 '"), "line 4: .* 3:A is for a unit that does not exist"),
        (f"2 'GENROU' A {GENROU[:-3]} 0.3 0.1 /", "line 4: .* 2:A .* saturation must rise"),
        (f"2 'GENROU' A {GENROU.replace('0.2 0 0', '0.3 0 0')} /", "line 4: .* must be above Xl"),
        ("2 'EXST1' A 0 9 -9 0 0 50 0.1 6 -6 0 0.1 0 /", "line 4: .* with KF, TF must be above 0"),
        ("0.55 0.25 0.2 0 0 /", "line 4: a record starts with a bus number and a model's name"),
    ],
)
def test_a_bad_record_is_refused_with_its_line_unit_and_cause(records, message):
    with pytest.raises(InputError, match=f"^dyr: {message}"):
        read(MACHINES + records)


@pytest.mark.parametrize(
    ("dyr", "case", "message"),
    [
        (RAW, RAW, "this is a RAW file"),
        (RAW, MACHINES, "swapped"),
        ("\n", RAW, "empty"),
        ("/ nothing yet", RAW, "no record"),
        (b"PK\x03\x04", RAW, "zip archive"),
    ],
)
def test_a_file_of_another_kind_is_named(dyr, case, message):
    with pytest.raises(InputError, match=f"^dyr: .*{message}"):
        read(dyr, case)


WHOLE = MACHINES + SEXS


def test_files_that_windows_has_joined_are_read_as_one():
    joined = b"\x1a".join(each.encode("utf-8-sig") for each in (MACHINES, SEXS))
    assert read(joined).sources == read(WHOLE).sources


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    gap=st.sampled_from([" ", "\t", ",", " , ", "\n  ", "\xa0"]),
    quote=st.sampled_from(["'", '"', ""]),
    end=st.sampled_from(["/", " / it's 50/50 ", " /\n\n@! note", " /\n# 2 'SEXS' A /"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    respell=st.sampled_from([str, str.lower, lambda text: text.replace("0.1", "1D-1") + "\x1a"]),
)
def test_any_spelling_gives_the_same_grid(gap, quote, end, newline, encoding, respell):
    text = WHOLE.replace(" /", "/").replace(" ", gap).replace("'", quote).replace("/", end)
    content = respell(f"/ Süd\n{text}").replace("\n", newline).encode(encoding)
    assert read(content).sources == read(WHOLE).sources
