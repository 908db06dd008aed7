"""The reader of IBM's files, on made-up ones and, where they are at hand, the real ones."""

from pathlib import Path

import numpy as np
import pytest
import torch

from voltfold.grid_cases.errors import InputError
from voltfold.models.systems.hybrid.decoder import Decoder
from voltfold.models.systems.hybrid.double_pendulum import glimpse, plugin
from voltfold.models.systems.hybrid.double_pendulum_data import read_angles, read_runs
from voltfold.models.systems.hybrid.training.scoring import Score
from voltfold.models.systems.plugin import Work

IBM = Path(__file__).resolve().parents[5] / "shared" / "data" / "ibm_double_pendulum"


def spinning(rows=800):
    """The upper arm turns at 5 rad/s and the lower one at -20 rad/s."""
    arms = [590, 450] * np.exp(1j * np.arange(rows)[:, None] / 400 * [5, -20])
    points = 1200 + 1200j + np.c_[np.zeros(rows), arms.cumsum(axis=1)]
    return np.stack([points.real, points.imag], axis=2).reshape(rows, 6)


def test_angles_run_on_through_whole_turns_and_give_the_rates(tmp_path):
    np.savetxt(tmp_path / "0.csv", spinning(), delimiter=",")
    observed, rates = read_runs(tmp_path, "test")
    assert np.allclose(rates, [5, -20])
    assert np.allclose(observed.diff(dim=1), [0.05, -0.2])
    assert observed[:, 0].abs().max() <= np.pi
    assert observed[0, 0, 0].item() == pytest.approx(5 * 1.01 - 2 * np.pi)  # the second half


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (spinning()[:, :4], "six finite numbers"),
        (spinning(40), "at least"),
        (np.zeros((0, 6)), "at least"),
        (np.zeros((800, 6)), "keep their length"),
        (np.random.default_rng(0).random((800, 6)), "keep their length"),
        (np.delete(spinning(), slice(600, 640), axis=0), "rows were missing"),
        (np.array([["x", "y"]]), "rows of numbers"),
    ],
)
def test_a_file_that_is_no_pendulum_is_refused_by_name(tmp_path, rows, problem):
    np.savetxt(tmp_path / "3.csv", rows, delimiter=",", fmt="%s")
    with pytest.raises(InputError, match=rf"measurements: 3\.csv .*{problem}"):
        plugin.train(plugin.settings(), Work(measurements=tmp_path))


@pytest.mark.parametrize(
    ("separator", "line_end", "encoding"),
    [(",", ",\r\n", "utf-8-sig"), (";", "\r\n", "cp1252"), ("\t", "\r\n", "utf-16")],
)
def test_a_file_that_a_spreadsheet_saved_gives_the_same_angles(
    tmp_path, separator, line_end, encoding
):
    np.savetxt(tmp_path / "0.csv", spinning(), delimiter=",")
    text = (tmp_path / "0.csv").read_text().replace(",", separator).replace("\n", line_end)
    (tmp_path / "1.csv").write_bytes(text.encode(encoding))
    assert np.array_equal(read_angles(tmp_path / "1.csv"), read_angles(tmp_path / "0.csv"))


def test_a_row_with_a_spreadsheets_error_is_not_skipped(tmp_path):
    cells = spinning().astype(str)
    cells[500, 0] = "#N/A"
    np.savetxt(tmp_path / "0.csv", cells, "%s", ",")
    with pytest.raises(InputError, match=r"0\.csv cannot be read .*#N/A"):
        read_angles(tmp_path / "0.csv")


def test_without_its_files_the_system_says_what_it_needs(tmp_path):
    for folder in (None, tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match=r"measurements: .*0\.csv to 20\.csv"):
            plugin.check(plugin.settings(), Work(measurements=folder))


def test_the_encoder_cannot_see_the_lower_arms_first_five_samples():
    histories = torch.rand(3, 10, 2, generator=torch.Generator().manual_seed(0))
    hidden, shown = histories.clone(), histories.clone()
    hidden[:, :5, 1] += 1
    shown[:, 5, 1] += 1
    assert torch.equal(glimpse(hidden), glimpse(histories))
    assert not torch.equal(glimpse(shown), glimpse(histories))


@pytest.mark.skipif(not (IBM / "20.csv").exists(), reason=f"IBM's data is not in {IBM}")
@pytest.mark.parametrize(
    ("split", "count", "rms_rates", "expert", "still"),
    [
        ("training", 18_719, (3.1, 11.0), -2.44, -0.72),
        ("validation", 14_036, (4.8, 13.8), -2.20, -0.33),
        ("test", 14_065, (6.4, 16.6), -1.96, -0.11),
    ],
)
def test_the_measured_splits_meet_their_reference_values(split, count, rms_rates, expert, still):
    runs = read_runs(IBM, split)
    assert len(runs.z_e) == pytest.approx(count, rel=0.01)
    assert runs.z_e.square().mean(dim=0).sqrt().tolist() == pytest.approx(rms_rates, abs=0.07)
    predicted = Decoder(plugin, None).replay(runs.observed[:, 0], 20, runs.z_e, None)
    score = Score(plugin, runs, runs.z_e, predicted)
    assert (score.log_mse, score.nothing_changes_log_mse) == pytest.approx(
        (expert, still), abs=0.02
    )
