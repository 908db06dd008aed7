"""How many unsure verdicts a study's choice of runs settles on Kundur's grid, beside other choices.

    python -m benchmarks.next_runs ../shared/recordings/kundur

Each model starts from 10 of the folder's runs. ANDES plays the user's simulator: it makes the added
runs, and says which verdicts are right. All else goes through the commands that a user would give.
"""

import csv
import io
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import numpy as np
from benchmarks.machine_sets import RecordedSet
from benchmarks.speed.andes_process import Andes, installed_version, running_andes, sampled
from pydantic import TypeAdapter

from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.stored import digest
from voltfold.models.grid.training.split import HELD_OUT, folds_of
from voltfold.service.cli import main as voltfold
from voltfold.service.stores import Stores
from voltfold.service.studies.next_runs import dataset_keys, keys_of

Document = dict[str, Any]
ANDES_CASE, STEP_S, FRAMES_PER_S = "kundur/kundur_full.xlsx", 1 / 120, 50
FIRST_S, T_END_S = 0.21, 5.0
STARTS, ADDED, DRAWS = (slice(0, 10), slice(7, 17), slice(14, 24)), 4, 4
# One of each set of parallel lines, and its ends.
LINES = {"1": ("5", "6"), "3": ("6", "7"), "5": ("7", "8"), "8": ("8", "9"), "10": ("9", "10")}
WAYS = "chosen", "worst", "random unsure", "random"


class Plan(NamedTuple):
    durations_s: tuple[float, ...]
    dispatches: dict[str, Document]
    limits: dict[str, float]

    def scenarios(self) -> list[Document]:
        found = []
        for snapshot, duration_s, line in product(
            [None, *self.dispatches], self.durations_s, LINES
        ):
            clear_s = round(FIRST_S + duration_s, 3)
            for bus in LINES[line]:
                fault = {"type": "fault", "at_s": FIRST_S, "clear_s": clear_s, "bus": bus}
                trip = {"type": "trip_branch", "at_s": clear_s, "branch": line}
                events = [fault | {"r_pu": 0.0, "x_pu": 0.001}, trip]
                found.append({"snapshot": snapshot, "events": events})
        return found


def outputs(*p_mw: float) -> Document:
    return {"sources": {bus: {"p_mw": mw} for bus, mw in zip("234", p_mw, strict=True)}}


PLAN = Plan(
    (0.1, 0.18, 0.26),
    {"export": outputs(775, 625, 625), "light": outputs(630, 630, 630) | {"load_scale": 0.9}},
    {"vm_min_pu": 0.7, "vm_max_pu": 1.15, "angle_spread_degree": 90},
)


class Truth(NamedTuple):
    voltages: np.ndarray | None  # (frame, bus), unless the simulator stopped early
    is_secure: bool


class Outcome(NamedTuple):
    settled: int  # of the unsure verdicts, without those of the added runs
    with_added: int
    unsettled: int  # that were settled before
    wrong: int  # of all that are settled now, by ANDES
    promoted: bool
    cpu_s: float


def andes_truth(andes: Andes, plan: Plan, scenario: Document, cache: Path) -> Truth:
    events, dispatch = scenario["events"], plan.dispatches.get(scenario["snapshot"], {})
    request = {"events": events, "dispatch": dispatch, "t_end_s": T_END_S, "step_s": STEP_S}
    key = digest(json.dumps([request, installed_version()]).encode())[:16]
    if not (file := cache / "next-runs" / f"{key}.json").exists():
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(andes.ask(request)))
    answer = json.loads(file.read_text())
    vm_pu = np.array(answer["vm_pu"])[np.array(answer["time_s"]) > events[-1]["at_s"] + 1e-9]
    is_secure = answer["finished"] and (
        plan.limits["vm_min_pu"] <= vm_pu.min()
        and vm_pu.max() <= plan.limits["vm_max_pu"]
        and answer["rotor_spread_degree"] <= plan.limits["angle_spread_degree"]
    )
    return Truth(sampled(answer, events, frames_s()), is_secure)


def frames_s() -> np.ndarray:
    return np.arange(round(T_END_S * FRAMES_PER_S) + 1) / FRAMES_PER_S


@dataclass(frozen=True)
class User:
    """With a data directory of their own."""

    folder: Path
    runs: RecordedSet
    plan: Plan
    truth: Callable[[int], Truth]  # by the scenario's number

    def command(self, *words: object) -> float:
        """Its CPU seconds."""
        began_s = time.process_time()
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            arguments = [*map(str, words), "--data-dir", str(self.folder / "data")]
            voltfold(arguments, standalone_mode=False)
        return time.process_time() - began_s

    def written(self, name: str, content: object) -> Path:
        (self.folder / name).write_text(json.dumps(content))
        return self.folder / name

    def begin(self, first: slice) -> float:
        options = "--frequency-hz", 60, "--load-model", "impedance"
        self.command("import", self.runs.folder / "grid.m", "--name", "k", *options)
        for name, dispatch in self.plan.dispatches.items():
            file = self.written(f"{name}.json", dispatch)
            self.command("snapshot", "add", "--grid", "k", "--dispatch", file)
        own = self.runs._replace(voltages=self.runs.voltages[first], events=self.runs.events[first])
        own.save(self.folder / "runs.npz")
        self.command("dataset", "add", self.folder / "runs.npz", "--grid", "k")
        return self.command("train", "--grid", "k", "--dataset", "runs")

    def study(self, model: str, *options: object) -> dict[int, str]:
        """The verdicts by scenario, the worst first."""
        settings = {"limits": self.plan.limits, "default_limits": False, "t_end_s": T_END_S}
        file = self.written("study.json", settings | {"scenarios": self.plan.scenarios()})
        table = self.folder / "table.csv"
        self.command("study", "--model", model, "--settings", file, "--out", table, *options)
        rows = csv.DictReader(io.StringIO(table.read_text()))
        return {int(row["scenario"]): row["verdict"] for row in rows}

    def choices(self, draws: int) -> Iterator[tuple[str, list[int], dict[int, str]]]:
        """The other ways too waste no run: on a group that is held out, or that ANDES gives up."""
        file, scenarios = self.folder / "events.json", self.plan.scenarios()
        before = self.study("k@1", "--next-runs", file, "--next-runs-count", ADDED)
        listed = json.loads(file.read_text()).values()
        yield "chosen", [int(run["name"].removeprefix("Scenario ")) for run in listed], before
        have = dataset_keys(Stores.at(self.folder / "data"), "runs")
        events = TypeAdapter(tuple[Event, ...]).validate_python
        keys = [keys_of(events(each["events"])) for each in scenarios]
        every = [k for k in before if self.truth(k).voltages is not None]
        unsure, rng = [k for k in every if before[k] == "unsure"], np.random.default_rng(0)
        orders = [("worst", unsure)] + [
            (way, rng.permutation(pool).tolist())
            for way, pool in (("random unsure", unsure), ("random", every))
            for _ in range(draws)
        ]
        for way, order in orders:
            added: list[int] = []
            for k in order:
                if folds_of([*have, *(keys[n] for n in (*added, k))])[-1] != HELD_OUT:
                    added.append(k)
            yield way, added[:ADDED], before

    def add_and_retrain(self, added: list[int], before: dict[int, str]) -> Outcome:
        scenarios, stores = self.plan.scenarios(), Stores.at(self.folder / "data")
        made = [k for k in added if self.truth(k).voltages is not None]
        np.savez(
            file := self.folder / "added.npz",
            voltages=np.array([self.truth(k).voltages for k in made]),
            time_s=frames_s(),
            bus_ids=self.runs.bus_ids,
            events=json.dumps([scenarios[k] for k in made]),
        )
        self.command("dataset", "add", file, "--name", "runs", "--leave-out-failed")
        cpu_s, now = self.command("train", "--start-from", "k@1"), self.study("k@2")
        sure = {k for k, verdict in now.items() if verdict != "unsure"}
        unsure_before = {k for k, verdict in before.items() if verdict == "unsure"}
        return Outcome(
            settled=len(unsure_before & sure - set(added)),
            with_added=len(unsure_before & (sure | set(added))),
            unsettled=len(before.keys() - unsure_before - sure - set(added)),
            wrong=len(self.wrong(now)),
            promoted=stores.models.resolve("k").number == 2,
            cpu_s=cpu_s,
        )

    def wrong(self, verdicts: dict[int, str]) -> list[int]:
        sure = {k: verdict for k, verdict in verdicts.items() if verdict != "unsure"}
        return [k for k, each in sure.items() if (each == "secure") != self.truth(k).is_secure]

    def outcomes(self, draws: int) -> dict[str, list[Outcome]]:
        found: dict[str, list[Outcome]] = {way: [] for way in WAYS}
        for way, added, before in self.choices(draws):
            if way == WAYS[0]:
                unsure = list(before.values()).count("unsure")
                print(f"{unsure} of {len(before)} are unsure; wrong: {self.wrong(before)}")
            with TemporaryDirectory() as folder:
                shutil.copytree(self.folder / "data", Path(folder) / "data")
                found[way].append(replace(self, folder=Path(folder)).add_and_retrain(added, before))
            print(f"  {way}: {added} {found[way][-1]}", flush=True)
        return found


def print_table(by_start: list[dict[str, list[Outcome]]]) -> None:
    """Counts are added up over the starts, each with the mean of its draws."""
    print("| Runs | Settled | With the added runs | Newly unsure | Wrong | Promoted | CPU s |")
    for way in WAYS:
        *counts, promoted, cpu_s = np.mean([np.mean(each[way], axis=0) for each in by_start], 0)
        cells = " | ".join(f"{count * len(by_start):.1f}" for count in counts)
        print(f"| {way} | {cells} | {promoted:.0%} | {cpu_s:.0f} |")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--draws", default=DRAWS, help="Of each random choice, from each start.")
@click.option("--cache", default=".bench_cache", type=Path, help="Keeps ANDES's runs.")
def main(folder: Path, draws: int, cache: Path) -> None:
    with running_andes(cache) as process:
        andes = replace(process, case=ANDES_CASE)
        truths = [andes_truth(andes, PLAN, each, cache) for each in PLAN.scenarios()]
    by_start = []
    for first in STARTS:
        with TemporaryDirectory() as own:
            user = User(Path(own), RecordedSet.read(folder), PLAN, truths.__getitem__)
            print(f"From runs {first.start} to {first.stop - 1}, in {user.begin(first):.0f} CPU s:")
            by_start.append(user.outcomes(draws))
    print_table(by_start)


if __name__ == "__main__":
    main()
