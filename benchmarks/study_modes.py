"""The modes of Kundur's two areas beside ANDES's eigenvalues, and the time for a larger grid.

    python -m benchmarks.study_modes RECORDINGS SYSTEMS

RECORDINGS holds Kundur's runs, from which a model learns, and SYSTEMS the RAW and DYR files of
`kundur` and `wecc240`. The three electromechanical modes are compared at each operating point.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from benchmarks.machine_sets import RecordedSet
from benchmarks.psse.andes_differences import as_in_andes
from benchmarks.speed.andes_process import running_andes
from benchmarks.transfer import ANDES_CASE, cache_option, data_dir_option, learned

from voltfold.grid_cases.analysis.oscillations import damping_percent
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.screener import Screener

MOST_HZ, MOST_POINTS, MODES = 0.01, 0.5, 3
SHIFTED = {"sources": {"2": {"p_mw": 775}, "3": {"p_mw": 625}, "4": {"p_mw": 625}}}
POINTS = {"As recorded": {}, "150 MW shifted": SHIFTED, "A tie line out": {"branches_out": ["5"]}}


def stated(systems: Path, name: str) -> Grid:
    raw, dyr = ((systems / f"{name}.{kind}").read_bytes() for kind in ("raw", "dyr"))
    return import_grid(name, raw, dyr=dyr, load_model="impedance")


@click.command(help=__doc__)
@click.argument("recordings", type=click.Path(exists=True, path_type=Path))
@click.argument("systems", type=click.Path(exists=True, path_type=Path))
@data_dir_option
@cache_option
def main(recordings: Path, systems: Path, data_dir: Path | None, cache: Path) -> None:
    subjects = {
        "Stated": stated(systems, "kundur"),
        "Stated, with ANDES's equations": as_in_andes(stated(systems, "kundur")),
        "Learned": learned(RecordedSet.read(recordings), data_dir),
    }
    misses = 0
    print("| Operating point | Units | Weakest mode | Worst Hz | Worst points | In range |")
    with running_andes(cache) as process:
        for point, changes in POINTS.items():
            answer = replace(process, case=ANDES_CASE, dispatch=changes).ask({"eigenvalues": True})
            true = np.array(answer["re"]) + 1j * np.array(answer["im"])
            true = true[true.imag > 1]
            true = true[damping_percent(true).argsort()[:MODES]]
            true = true[true.imag.argsort()]
            true_hz, true_percent = true.imag / (2 * np.pi), damping_percent(true)
            print(f"| {point} | ANDES | {true_hz[0]:.3f} Hz, {true_percent[0]:.2f}% | | | |")
            for kind, subject in subjects.items():
                screener = Screener(subject, Limits(), Measures(), 5.0)
                out = [
                    screener.grid.branches[int(k) - 1].id for k in changes.get("branches_out", ())
                ]
                at = redispatched(screener.grid, Dispatch(**changes | {"branches_out": out}))
                modes = sorted(screener.modes_at(at, MODES), key=lambda mode: mode.frequency_hz)
                hz = np.abs([mode.frequency_hz for mode in modes] - true_hz).max()
                points = np.abs([mode.damping_percent for mode in modes] - true_percent).max()
                low, high = np.transpose([mode.damping_range_percent for mode in modes])
                held = np.count_nonzero((low <= true_percent) & (true_percent <= high))
                misses += hz > MOST_HZ or points > MOST_POINTS
                print(f"| | {kind} | {modes[0].in_words()} | {hz:.4f} | {points:.2f} | {held} |")
    screener = Screener(grid := stated(systems, "wecc240"), Limits(), Measures(), 5.0)
    began_s = time.process_time()
    weakest = screener.modes_at(grid, 5)[0].in_words()
    took_s = time.process_time() - began_s
    print(f"wecc240, {grid.units.state_count} states: {took_s:.1f} CPU s. {weakest}")
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
