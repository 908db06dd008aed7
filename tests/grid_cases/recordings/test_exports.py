"""Other tools' files as they write them, COMTRADE, and maps from columns to signals."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest

from grid_cases.recordings.samples import (
    BUSES,
    EVENTS,
    TIME_S,
    TITLES,
    assert_run,
    columns,
    one_run,
    powers_mva,
    read,
    refusal,
    ring,
    simulated,
    table,
    text,
    zipped,
)
from voltfold.grid_cases.network.elements import BusLabel
from voltfold.grid_cases.recordings.reading import read_recording, read_upload


def titled(time, *patterns, radians=False, kv=False):
    """The last patterns are for signals that must not be taken for voltages."""
    v = simulated()
    signals = [np.abs(v) * (220 if kv else 1), np.angle(v, deg=not radians)]
    numbers = np.column_stack([TIME_S, *signals, *[np.abs(v) + 7] * (len(patterns) - 2)])
    titles = [time, *(pattern.format(bus) for pattern in patterns for bus in BUSES)]
    return [titles, *([f"{x:.9f}" for x in row] for row in numbers)]


def powerfactory(time, name, *variables, **options):
    titles, *rows = titled(time, *variables, **options)
    objects = ["All calculations", *(name.format(bus) for _ in variables for bus in BUSES)]
    numbers = text(rows, ";").replace(".", ",")
    return text([objects, titles], ";") + numbers


EXPORTS = {
    "PSS/E": lambda: titled(
        "Time(s)", " VOLT {} [NORTH 220.00]", " ANGL {} [NORTH 220.00]", " ANGL {}[NORTH 220.00]1"
    ),
    "ANDES": lambda: titled("Time [s]", "v Bus {}", "a Bus {}", "delta GENROU {}", radians=True),
    "Dynawo": lambda: text(
        titled(
            "time",
            "NETWORK__BUS____{}_TN_Upu_value",
            "NETWORK__BUS____{}_TN_phipu_value",
            "GEN____{}_SM_generator_UPu",
            radians=True,
        ),
        ";",
    ).replace("\n", ";\n"),
    "Dynawo in kV": lambda: titled("time", "NETWORK_B{}_U", "NETWORK_B{}_phi", kv=True),
    "PowerFactory": lambda: powerfactory(
        "Time in s", "Bus 0{}", "u1, Magnitude in p.u.", "U, Angle in deg", "Speed in p.u."
    ),
    "PowerFactory's short names": lambda: powerfactory(
        '"b:tnow in s"', "Grid\\Bus {}.ElmTerm", '"m:Ul in kV"', '"m:phiu in deg"', kv=True
    ),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_unedited_export_is_read(tool):
    assert_run(read(EXPORTS[tool]())[0])


def test_an_object_is_found_by_its_name_and_a_generators_number_is_no_bus():
    variables = "u1, Magnitude in p.u.", "U, Angle in deg"
    content = powerfactory("Time in s", "G {}", *variables)
    assert "'G 1: u1, Magnitude in p.u.'" in refusal(one_run(content))
    labels = {str(bus): BusLabel(f"G_0{bus}", 220) for bus in BUSES}
    assert_run(read(content, grid=replace(ring(), bus_labels=labels))[0])


def test_psses_powers_are_on_the_systems_base_and_add_up_over_a_buss_units():
    v, pu = simulated(), powers_mva(simulated()) / 100
    _, *rows = columns(buses=[2], a=abs(v), b=np.angle(v, deg=True), c=pu.real / 2, d=pu.imag / 2)
    titles = ["Time(s)", "VOLT 2 [B]", "ANGL 2 [B]", "POWR 2[B]1", "VARS 2[B]1"]
    first, second, third = ring().sources
    grid = replace(ring(), sources=(first, replace(second, merged=2), third))
    assert read_recording(text([titles, *rows]).encode(), grid).powers_pu is None
    both = [titles + ["POWR 2[B]2", "VARS 2[B]2"], *(row + row[3:] for row in rows)]  # noqa: RUF005
    found = read_recording(text(both).encode(), grid).powers_pu
    np.testing.assert_allclose(found[:, 1], pu[:, 1], atol=1e-8)


def test_a_refusal_quotes_the_header_and_a_map_ends_it():
    rows = [["Export of 14 September"], *titled("Stamp", "SUB{}-PM1", "SUB{}-PA1", kv=True)]
    assert "Its header is 'Stamp', 'SUB1-PM1', 'SUB2-PM1'" in refusal(one_run(rows))
    pairs = ("PM1", "vm_kv"), ("PA1", "va_degree")
    names = json.dumps({f"sub{bus}-{a}": f"{b}_{bus}" for a, b in pairs for bus in BUSES})
    assert_run(read(rows, columns=names.encode())[0])
    files = {"a.csv": text(rows), "events.json": json.dumps({"a": EVENTS}), "columns.json": names}
    assert_run(read_upload(zipped(files), ring()).runs[0].run)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("[]", "columns: must give each column's signal"),
        ('{"a": "speed_3"}', "columns['a']: 'speed_3' is no signal"),
        ('{"a": "vm_pu_9"}', "columns['a']: grid 'ring' has no energised bus '9'"),
        ('{"vm_pu_1": null}', "bus 1 of grid 'ring' is missing"),
    ],
)
def test_a_wrong_map_is_refused(names, message):
    assert message in refusal(one_run(table()), columns=names.encode())


def test_kilovolts_need_a_base():
    rows = titled("time_s", "vm_kv_{}", "va_degree_{}", kv=True)
    assert "states no base voltage" in refusal(one_run(rows), replace(ring(), bus_labels={}))


@pytest.mark.parametrize("word", ["Non un numero", "n. def.", "Non Numérique", "-nan(ind)", "Bad"])
def test_any_word_marks_a_lost_frame(word):
    rows = table()
    rows[30][1:] = [word] * 12
    run, report = read(rows)
    assert_run(run, time_s=np.delete(TIME_S, 29))
    assert "missing values are dropped: 31." in report


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        ("Time", lambda t: f"14/09/2023 10.41.{7 + t:06.3f}"),
        ("Time", lambda t: f"14.09.23 10.41.{7 + t:06.3f} PM"),
        ("Time", lambda t: f"10:41:{7 + t:06.3f}".replace(".", ":")),
        ("", lambda t: str(1694688067500000000 + round(1e9 * t))),
        ("Timestamp", lambda t: str(638302848675000000 + round(1e7 * t))),
    ],
    ids=["dots", "a date like a time", "colons", "unnamed", "ticks"],
)
def test_recorders_clocks_are_read(title, cell):
    rows = [[cell(time), *row[1:]] for time, row in zip(TIME_S, table()[1:], strict=True)]
    assert_run(read([[title, *TITLES[1:]], *rows])[0])


def test_row_numbers_are_no_times():
    rows = [[str(k), *row[1:]] for k, row in enumerate(table()[1:])]
    assert "has no time column" in refusal(one_run([["", *TITLES[1:]], *rows]))


def test_a_squashed_clock_is_refused_and_real_gaps_are_reported():
    time_s = np.arange(176) / 50
    v, squashed_s = simulated(time_s=time_s), time_s // 1 + 0.24 * (time_s % 1)
    assert "recurs every second" in refusal(one_run(table(v, squashed_s)))
    kept = time_s % 1 < 0.55
    assert "It has 2 more such gaps." in read(table(v[kept], time_s[kept]))[1]


def comtrade(kind, samples=61):
    """A phasor measurement unit at bus 2, behind transformers, with volts to neutral."""
    v = simulated()[:, 1]
    amps = np.conj(powers_mva(simulated())[:, 1] / v) / 220 / 3**0.5 * 1e3
    channels = [
        ("V1,+m,,V", abs(v) * 110 / 3**0.5, 1e-6, "220000,110,S"),
        ("V1,+a,,rad", np.angle(v), 1e-8, "220000,110,S"),
        ("I1,+m,,A", abs(amps), 1e-5, "1,1,P"),
        ("I1,+a,,deg", np.angle(amps, deg=True), 1e-6, "1,1,P"),
    ]
    lines = [
        f"{k},{name},{a},0,0,-1,1,{ratio}" for k, (name, _, a, ratio) in enumerate(channels, 1)
    ]
    start = "14/09/2023,10:41:07.000000"
    cfg = ["North,PMU,2013", "4,4A,0D", *lines, "50", "1", f"50,{samples}", start, start, kind, "1"]
    counts = np.transpose([values / a for _, values, a, _ in channels]).round().astype(int).tolist()
    rows = [(k + 1, 20_000 * k, *row) for k, row in enumerate(counts)]
    dat = b"".join(struct.pack("<2I4i", *row) for row in rows)
    dat = text([list(map(str, row)) for row in rows]).encode() if kind == "ASCII" else dat
    return "\r\n".join([*cfg, "0,0", "0,0", ""]).encode(), dat


CHANNELS = {"V1 +m": "vm_volts_2", "V1 +a": "va_radian_2"}
CHANNELS |= {"I1 +m": "current_amps_2", "I1 +a": "current_degree_2"}


def as_files(cfg, dat):
    listed = {"events.json": json.dumps({"pmu": EVENTS}), "columns.json": json.dumps(CHANNELS)}
    return zipped({"pmu.cfg": cfg, "PMU.DAT": dat, **listed})


@pytest.mark.parametrize("kind", ["ASCII", "BINARY32"])
def test_comtrade_gives_primary_values(kind):
    cfg, dat = comtrade(kind)
    combined = b"--- file type: CFG ---\r\n%b--- file type: DAT %b ---\r\n" % (cfg, kind.encode())
    for found in (
        read_upload(as_files(cfg, dat), ring()).runs[0].run,
        read_recording(combined + dat, ring(), columns=json.dumps(CHANNELS).encode()),
    ):
        np.testing.assert_allclose(found.voltages[:, 1], simulated()[:, 1], atol=1e-6)
        expected_pu = powers_mva(simulated())[:, 1] / 100
        np.testing.assert_allclose(found.powers_pu[:, 1], expected_pu, atol=1e-5)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (lambda: comtrade("ASCII", samples=62), "end before the 62 samples"),
        (lambda: comtrade("BINARY32", samples=10**12), "end before the 1,000,000,000,000 samples"),
        (lambda: (b"a,b,2013\n9999999999,9999999999A,0D\n", b""), "lists fewer channels"),
        (lambda: (comtrade("ASCII")[0].replace(b"V1", b"Va"), comtrade("ASCII")[1]), "'Va +m'"),
    ],
)
def test_unusable_comtrade_is_refused(files, message):
    assert message in refusal(as_files(*files()))


def test_a_waveform_is_no_magnitude():
    rows = columns(
        vm_pu=simulated().real * np.cos(37 * TIME_S)[:, None], va_degree=abs(simulated())
    )
    assert "holds a waveform" in refusal(one_run(rows))
