"""Reads IBM's "Double Pendulum Chaotic" data set (Asseman, Kornuta and Ozcan, 2018).

Each file is one run, filmed at 400 Hz. A row holds the pivot, the middle joint and the tip, each
as a downward and a horizontal position.
"""

import warnings
from pathlib import Path

import numpy as np
import torch

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.text import decoded
from voltfold.models.systems.hybrid.sources import Runs, Split

ABOUT = "the files 0.csv to 20.csv of IBM's Double Pendulum Chaotic data set"
SAMPLE_S, SAMPLES, ROWS_PER_SAMPLE = 0.01, 20, 4
# Of each run's windows. The pendulum slows down, so the test is at a higher energy than training.
SHARES: dict[Split, tuple[float, float]] = {
    "test": (0, 0.3),
    "validation": (0.3, 0.6),
    "training": (0.6, 1),
}
LEAST_ROWS = 2 * ROWS_PER_SAMPLE * (SAMPLES + 10)
MOST_ARM_SCATTER = 0.05  # of its length; IBM's is 0.003
LARGEST_TURN_RAD = 1.5  # between samples; IBM's is 0.5
# A blank cell or a decimal comma then shows as a row of another length.
TO_SPACES = str.maketrans(',;"', "   ")


def read_runs(folder: Path, split: Split) -> Runs:
    """Overlapping windows of both angles, and the starting rates by a central difference."""
    paths = sorted(path for path in folder.glob("*.csv") if path.stem.isdecimal())
    if not paths:
        raise InputError("measurements", f"the folder must hold {ABOUT}, and has none of them.")
    parts = []
    for path in paths:
        angles = read_angles(path)
        windows = torch.tensor(angles[len(angles) // 2 :]).unfold(0, SAMPLES + 1, 1).mT
        first, last = (int(share * len(windows)) for share in SHARES[split])
        parts.append(windows[first:last])
    windows = torch.cat(parts)
    windows = windows - 2 * np.pi * (windows[:, 1:2] / (2 * np.pi)).round()
    return Runs(windows[:, 1:], (windows[:, 2] - windows[:, 0]) / (2 * SAMPLE_S))


def read_angles(path: Path) -> Reals:
    """(sample, arm), from the downward vertical and without jumps of a whole turn."""
    try:
        lines = decoded(path.read_bytes()).translate(TO_SPACES).splitlines()
        with warnings.catch_warnings(action="ignore"):  # an empty file is refused below
            rows = np.loadtxt(lines, comments=None, ndmin=2)  # #N/A is no comment
    except (ValueError, OSError) as error:
        # After a semicolon, NumPy goes on about its own options.
        cause = str(error).split(";")[0].removesuffix(".")[:200]
        raise _refusal(path, f"cannot be read as rows of numbers ({cause})") from None
    if rows.shape[1] != 6 or len(rows) < LEAST_ROWS or not np.isfinite(rows).all():
        raise _refusal(path, f"must have at least {LEAST_ROWS} rows of six finite numbers")
    points = rows[::ROWS_PER_SAMPLE]
    arms = np.diff(points[:, ::2] + 1j * points[:, 1::2], axis=1)
    if (np.abs(arms).std(axis=0) >= MOST_ARM_SCATTER * np.abs(arms).mean(axis=0)).any():
        raise _refusal(path, "has arms that do not keep their length")
    angles = np.unwrap(np.angle(arms), axis=0)
    if np.abs(np.diff(angles[len(angles) // 2 :], axis=0)).max() > LARGEST_TURN_RAD:
        raise _refusal(path, "has a jump, as if rows were missing")
    return angles


def _refusal(path: Path, problem: str) -> InputError:
    return InputError("measurements", f"{path.name} {problem}. Use {ABOUT}, unchanged.")
