"""Runs from the example's simulator, which shares no code with Voltfold, and files of them."""

import io
import json
import runpy
import zipfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.reading import read_upload

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "own_simulator.py"
simulator = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
TIME_S = np.arange(61) / 50
BUSES = range(1, 7)
TITLES = ["time_s", *(f"{q}_{bus}" for q in ("vm_pu", "va_degree") for bus in BUSES)]


def trip(branch, at_s=0.21):
    return {"type": "trip_branch", "at_s": at_s, "branch": str(branch)}


def step(bus, dp_mw=12.0, at_s=0.21):
    return {"type": "load_step", "at_s": at_s, "bus": str(bus), "dp_mw": dp_mw, "dq_mvar": 4.0}


def fault(bus, x_pu=1.0, at_s=0.21, clear_s=0.33):
    where = {"bus": str(bus), "r_pu": 0.0, "x_pu": x_pu}
    return {"type": "fault", "at_s": at_s, "clear_s": clear_s, **where}


EVENTS = [fault(5), trip(3, at_s=0.33)]


@cache
def ring():
    """Buses 1 to 3 are sources, and 4 to 6 are loads."""
    return import_grid("ring", simulator.case_file().encode(), frequency_hz=50, load_break_pu=0)


def simulated(events=EVENTS, time_s=TIME_S):
    return _simulated(json.dumps(events), tuple(time_s)).copy()


@cache
def _simulated(events, time_s):
    return simulator.simulate(json.loads(events), np.array(time_s))


def noisy(v, noise_pu, seed=0):
    rng = np.random.default_rng(seed)
    return v + noise_pu * (rng.normal(size=v.shape) + 1j * rng.normal(size=v.shape))


def table(v=None, time_s=TIME_S):
    """Rows of cells, the header first."""
    v = simulated() if v is None else v
    numbers = np.c_[time_s, np.abs(v), np.angle(v, deg=True)]
    return [list(TITLES), *([f"{number:.8f}" for number in row] for row in numbers)]


def powers_mva(v, events=EVENTS, time_s=TIME_S):
    """(frame, source), by the example's own equations."""
    each = zip(v, (simulator.network(events, time) for time in time_s), strict=True)
    return 100 * np.array([at * np.conj(y @ at) + loads for at, (y, loads) in each])[:, :3]


def columns(time_s=TIME_S, buses=(1, 2, 3), **signals):
    """A table of (frame, bus) arrays, each under its name and the bus."""
    titles = ["time_s", *(f"{name}_{bus}" for name in signals for bus in buses)]
    chosen = [values[:, np.subtract(buses, 1)] for values in signals.values()]
    return [titles, *([f"{x:.10f}" for x in row] for row in np.column_stack([time_s, *chosen]))]


def polar(v):
    return {"vm_pu": np.abs(v), "va_degree": np.angle(v, deg=True)}


def terminals(v, mva, **where):
    return columns(**where, **polar(v), p_mw=mva.real, q_mvar=mva.imag)


def text(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def one_run(content, events=EVENTS):
    content = text(content) if isinstance(content, list) else content
    return zipped({"run.csv": content, "events.json": json.dumps({"run.csv": events})})


def many_runs(events_by_run, listed=None):
    """`listed` is what events.json says, if that is not what happened."""
    names = [f"run_{index}.csv" for index in range(len(events_by_run))]
    files = {n: text(table(simulated(e))) for n, e in zip(names, events_by_run, strict=True)}
    listing = dict(zip(names, listed or events_by_run, strict=True))
    return zipped({**files, "events.json": json.dumps(listing)})


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def read(content, events=EVENTS, grid=None, **options):
    """The one run of a CSV file, and the report."""
    upload = read_upload(one_run(content, events), grid or ring(), **options)
    (checked,) = upload.runs
    return checked.run, " ".join(upload.report)


def refusal(source, grid=None, **options):
    with pytest.raises(InputError) as refused:
        read_upload(source, grid or ring(), **options)
    return str(refused.value)


def assert_run(run, events=EVENTS, time_s=TIME_S):
    """That it is what the simulator computed."""
    np.testing.assert_allclose(run.time_s, time_s, rtol=0, atol=1e-9)
    np.testing.assert_allclose(run.voltages, simulated(events, time_s), rtol=0, atol=2e-7)
    assert [event.model_dump() for event in run.events] == events
