"""Recordings: a zip of CSV files with events.json, or an npz."""

import io
import json
import warnings
import zipfile
from functools import cache

import numpy as np

from fuzz.grids import check_refusal
from fuzz.mutations import (
    NUMBERS,
    with_lines_changed,
    with_number_changed,
    with_value_changed,
    with_word,
)
from grid_cases.importers.samples import branch, bus, case, read
from grid_cases.recordings.samples import fault, npz, ring, simulated, step, table, text, trip
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.reading import read_upload
from voltfold.service.storage.datasets import RunEntry

TIME_S = np.arange(16) / 50
CELLS = (
    *("", ",", ";", "\t", '"', "\r", "\n", "\0", "# ", "sep=;\n", "NaN", "#N/A", "inf", "²", "٣"),
    *("12:00:00.02", "2024-03-01T23:59:60+01:00", "59:59.9", "1:00:00 PM", "T", "1,5", "1_0"),
    *("time_ms", "date", "va_radian_1", "re_1", "im_1", "vm_kv_2", "vm_percent_3", "[deg]"),
    *("p_mw_1", "q_mvar_1", "VOLT 2 [B]", "a Bus 3", "Time in s", "1.02.03.004", "6" + "3" * 17),
)
WORDS = (
    *("trip_branch", "close_branch", "load_step", "fault", "trip_source", "setpoint_step"),
    *("at_s", "clear_s", "bus", "branch", "x_pu", "dp_mw", "scenarios", "events", "a.csv"),
    "snapshot",
    *"01234567",
)
NAMES = ("a.csv", "B.TXT", "x/a.csv", "events.json", "x.npz", "names.npy", "status.npy", "", ".")
TYPES = ("c8", ">c16", "G", "f2", "f4", "g", "i1", "u8", "?", "U0", "U9", "S9", "V0", "m8[s]")


@cache
def radial():
    """With a bus that a trip leaves dead, and a capacitor that another leaves in resonance."""
    branches = [branch(1, 2, x=0.5), branch(2, 3, x=0.125), branch(1, 2, x=0.0625)]
    return read(case([bus(1, 3), bus(2, bs=200), bus(3)], None, branches), frequency_hz=50)


def check(content):
    """Whether the upload is accepted."""
    try:
        upload = read_upload(content, radial() if b"radial" in content else ring())
    except InputError as error:
        check_refusal(error)
        return False
    "".join(upload.report).encode()
    for checked in upload.runs:
        run = checked.run
        assert np.isfinite(run.voltages).all() or run.powers_pu is not None
        assert run.time_s[0] == 0
        assert (np.diff(run.time_s) > 0).all()
        entry = RunEntry(
            name=run.name,
            frames=len(run.time_s),
            duration_s=float(run.time_s[-1]),
            noise_pu=checked.noise_pu,
            events=run.events,
        )
        assert RunEntry.model_validate_json(entry.model_dump_json()) == entry
    return True


def seeds():
    faulted, stepped = [fault(5, at_s=0.1, clear_s=0.19)], [step(2, at_s=0.11), trip(3, 0.2)]
    v = {"a": simulated(faulted, TIME_S), "b": simulated(stepped, TIME_S)}
    stamped = table(v["b"], TIME_S)
    for row in stamped[1:]:
        row[0] = f"2024-03-01 12:00:0{row[0][:4]}"
    opened = np.tile(radial().operating_point, (16, 1))
    opened[5:, 2] = 0
    return [
        packed({"a.csv": text(table(v["a"], TIME_S + 7)), "events.json": listing(a=faulted)}),
        packed({"x/b.csv": text(stamped, ";"), "x/events.json": listing(b=stepped)}),
        npz(voltages=[*v.values()], time_s=TIME_S, bus_ids=range(1, 7), names=[*v],
            events=listing(a=faulted, b=stepped)),
        packed({
            "radial.npz": npz(voltages=opened, time_s=TIME_S, bus_ids=[*"123"]),
            "events.json": listing(scenarios=[{"events": [trip(2, 0.1)]}]),
        }),
    ]  # fmt: skip


def listing(**events):
    return json.dumps(events)


def packed(members, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def mutated(content, rng, scramble):
    if rng.random() < 0.08:
        return scramble(content)
    try:
        with warnings.catch_warnings(action="ignore"):
            return with_member_changed(content, rng, scramble)
    except Exception:  # an earlier change has left nothing to take apart
        return scramble(content)


def with_member_changed(content, rng, scramble):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name, luck = rng.choice(list(members)), rng.random()
    old = members[name]
    if luck < 0.04:
        members[rng.choice(NAMES)] = members.pop(name) if luck < 0.02 else old
    elif luck < 0.15:
        members[name] = scramble(old[:128]) + old[128:] if luck < 0.1 else scramble(old)
    elif name.endswith(".npz"):
        members[name] = mutated(old, rng, scramble)
    elif name.endswith(".npy"):
        buffer = io.BytesIO()
        np.save(buffer, changed_array(np.load(io.BytesIO(old)), rng), allow_pickle=False)
        members[name] = buffer.getvalue()
    elif name.endswith(".json"):
        members[name] = with_value_changed(old.decode(), WORDS, rng)
    elif luck < 0.4:
        members[name] = with_word(old, CELLS, rng)
    else:
        members[name] = rng.choice((with_number_changed, with_lines_changed))(old, rng)
    return packed(members, zipfile.ZIP_DEFLATED if rng.random() < 0.05 else zipfile.ZIP_STORED)


def changed_array(array, rng):
    if array.dtype.kind == "U" and not array.ndim:
        return np.array(with_value_changed(array.item(), WORDS, rng))
    if (luck := rng.random()) < 0.1:
        return (array if luck < 0.05 else array.real).astype(rng.choice(TYPES))
    if luck < 0.2:
        return rng.choice((array[None], array[0], array[1:], array[::-1], array.T, array[:0]))
    block = tuple(slice(*sorted(rng.sample(range(size + 1), 2))) for size in array.shape)
    number = rng.choice((*NUMBERS, np.nan, np.inf, 1e-3, 1e29))
    if array.dtype.kind == "U":
        array[block] = rng.choice(("ok", "1", "\ud800", ""))
        return array
    array[block] = rng.choice((number, array[block] * number, array[block] + number))
    return array
