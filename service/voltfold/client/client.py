"""The service's routes as methods."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voltfold.client.connection import Connection, Document, path_of
from voltfold.client.errors import refusal
from voltfold.client.grids import Grid
from voltfold.client.jobs import Job
from voltfold.client.results import Estimate, Rollout, Rollouts, SystemRollouts
from voltfold.client.scenarios import (
    EstimateOptions,
    GridOf,
    RequestOptions,
    Scenarios,
    fields_of,
    request_of,
    scenarios_of,
)
from voltfold.client.uploads import (
    FileName,
    RecordingOptions,
    Recordings,
    content_of,
    grid_file,
    load_model_text,
    recording_parts,
)
from voltfold.client.wire import to_json

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """Talks to `voltfold serve` at `url`: by default $VOLTFOLD_URL, or else this machine.

    `timeout_s` is the longest silence of the server, and `retry_s` how long a request is tried
    again while the server is busy or restarts. Threads may share a client.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout_s: float = 600,
        retry_s: float = 120,
    ) -> None:
        url = url or os.environ.get("VOLTFOLD_URL") or DEFAULT_URL
        self._connection = Connection(url, key, timeout_s, retry_s)

    def __repr__(self) -> str:
        return f"<Client of {self._connection.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    # Transients

    def rollout(self, model: str, **options: Unpack[RequestOptions]) -> Rollout:
        """One scenario on a model: `name`, `name@3` or `name@alias`."""
        return self.rollouts(model, [{}], **options)[0]

    def rollouts(
        self, model: str, scenarios: Scenarios, **options: Unpack[RequestOptions]
    ) -> Rollouts:
        """Many scenarios: dicts, or an array of complex voltages as scenario by bus.

        A scenario's field that is given as a keyword goes to each that has none of its own.
        """
        return self._transients("rollouts", scenarios, {"model": model, **options})

    def simulation(self, grid: str, **options: Unpack[RequestOptions]) -> Rollout:
        """Like `rollout`, on the grid's physical devices."""
        return self.simulations(grid, [{}], **options)[0]

    def simulations(
        self, grid: str, scenarios: Scenarios, **options: Unpack[RequestOptions]
    ) -> Rollouts:
        """Like `rollouts`, on the grid's physical devices."""
        return self._transients("simulations", scenarios, {"grid": grid, **options})

    def _transients(self, route: str, scenarios: Scenarios, options: Document) -> Rollouts:
        body = request_of(scenarios, options, self._grid_of(options))
        arrays = self._connection.ask_arrays(path_of(route), body)
        return Rollouts.of(arrays)

    def _grid_of(self, request: Mapping[str, Any]) -> GridOf:
        """The one that it names, or that of its model's version."""

        @cache
        def grid() -> Grid:
            if "model" not in request:
                return self.grid(request["grid"])
            name, _, which = request["model"].partition("@")
            model = self.model(name)
            version = str(model["aliases"].get(which or "production", which))
            if version not in model["cards"]:
                raise refusal("model", f"{request['model']!r} names no version of {name!r}.")
            return self.grid(model["cards"][version]["grid"])

        return grid

    def verdicts(self, model: str | None, scenarios: Scenarios, **settings: Any) -> list[Document]:
        """A study's row for each of a few scenarios, without a job. `settings` are a study's."""
        body = self._translated(
            {**({"model": model} if model else {}), "scenarios": scenarios, **settings}
        )
        return list(self._connection.ask(path_of("verdicts"), body)["rows"])

    def estimate(
        self,
        model: str,
        time_s: ArrayLike,
        voltages: ArrayLike | None = None,
        **options: Unpack[EstimateOptions],
    ) -> Estimate:
        """Each source's parameters, from complex voltages as time by bus, or from a `terminal`."""
        body = fields_of({"model": model, "time_s": time_s, "voltages": voltages, **options})
        return Estimate.of(self._connection.ask(path_of("estimates"), body))

    def estimate_from_file(
        self,
        model: str,
        file: FileName,
        *,
        events: Sequence[Mapping[str, Any]] | None = None,
        columns: Mapping[str, str | None] | None = None,
        **options: bool | str,
    ) -> Estimate:
        """From one run as a dataset takes it. The options are `snapshot` and `estimate`'s flags."""
        files, _ = recording_parts(file, {"events": events, "columns": columns})
        path = path_of("estimates", "file")
        return Estimate.of(self._connection.upload(path, files, model=model, **options))

    def store_estimate(self, estimate: Estimate) -> Document:
        """Adds a version of its model that has these parameters as its own. No alias moves."""
        name, _, version = estimate.origin.partition("@")
        body = {"parameters": estimate.parameters, "uncertainty": estimate.outputs["uncertainty"]}
        return self._connection.change(
            "POST", path_of("models", name, "versions", version, "estimates"), body
        )

    # Grids

    def grids(self) -> list[str]:
        return [each["name"] for each in self._list("grids")]

    def grid(self, name: str) -> Grid:
        return Grid.of(self._connection.get(path_of("grids", name)))

    def add_grid(
        self,
        name: str,
        case: FileName | Mapping[str, Any],
        *,
        dyr: FileName | None = None,
        frequency_hz: float | None = None,
        load_break_pu: float | None = None,
        load_model: str | Mapping[str, Mapping[str, float]] | None = None,
        dynamics: Mapping[str, Any] | None = None,
    ) -> Grid:
        """From a pandapower net, or a RAW, MATPOWER or pandapower file's path. Read its report.

        `dyr` is the path of PSS/E's dynamic data, beside a RAW file.
        `load_model` is how loads follow the voltage in a transient: "impedance", "current",
        "power", or shares such as {"p": {"current": 1}, "q": {"impedance": 1}}.
        """
        files = {"file": grid_file(case)} | ({} if dyr is None else {"dyr": content_of(dyr, "dyr")})
        if dynamics is not None:  # as a file too, since a form's field has a low limit
            files["dynamics"] = to_json(dynamics)
        document = self._connection.upload(
            path_of("grids"),
            files,
            name=name,
            frequency_hz=frequency_hz,
            load_break_pu=load_break_pu,
            load_model=load_model_text(load_model),
        )
        return Grid.of(document)

    def add_variant(self, name: str, grid: str, dynamics: Mapping[str, Any]) -> Grid:
        """The network of `grid` with other dynamics, under a new name."""
        body = {"name": name, "dynamics": dynamics}
        return Grid.of(self._connection.change("POST", path_of("grids", grid, "variants"), body))

    def delete_grid(self, name: str) -> None:
        self._connection.change("DELETE", path_of("grids", name))

    # Snapshots

    def snapshots(self, grid: str) -> list[Document]:
        """Each one's `name`, `created`, `load_mw` and `generation_mw`, the newest first."""
        return list(self._connection.get(path_of("grids", grid, "snapshots"))["snapshots"])

    def snapshot(self, grid: str, name: str) -> Grid:
        """The grid at that operating point. Its report says what differs."""
        return Grid.of(self._connection.get(path_of("grids", grid, "snapshots", name)))

    def add_snapshot(
        self,
        grid: str,
        name: str,
        case: FileName | Mapping[str, Any] | None = None,
        *,
        dispatch: Mapping[str, Any] | None = None,
        snapshot: str | None = None,
    ) -> Grid:
        """From a pandapower net or a case file's path, as for `add_grid`.

        Or from a `dispatch`, which changes a stored `snapshot`, or else the grid.
        """
        path = path_of("grids", grid, "snapshots")
        if (case is None) == (dispatch is None) or (case is not None and snapshot):
            raise refusal("case", "give either a case, or a dispatch and perhaps its snapshot.")
        if case is not None:
            return Grid.of(self._connection.upload(path, {"file": grid_file(case)}, name=name))
        body = {"name": name, "dispatch": dispatch, "snapshot": snapshot}
        return Grid.of(self._connection.change("POST", path, body))

    def delete_snapshot(self, grid: str, name: str) -> None:
        self._connection.change("DELETE", path_of("grids", grid, "snapshots", name))

    def prune_snapshots(self, grid: str, *, keep: int) -> list[str]:
        """Deletes all but the newest and those that jobs need, and gives their names."""
        path = f"{path_of('grids', grid, 'snapshots')}?keep={keep:d}"
        return list(self._connection.change("DELETE", path)["deleted"])

    # Recordings

    def datasets(self) -> list[str]:
        return [each["name"] for each in self._list("datasets")]

    def dataset(self, name: str) -> Document:
        return self._connection.get(path_of("datasets", name))

    def add_dataset(
        self,
        name: str,
        recordings: Recordings | None = None,
        *,
        grid: str,
        **options: Unpack[RecordingOptions],
    ) -> Document:
        """From a folder, a zip, one run's file, an npz, or a dict of an npz's arrays."""
        files, fields = recording_parts(recordings, options)
        return self._connection.upload(path_of("datasets"), files, name=name, grid=grid, **fields)

    def add_runs(
        self,
        dataset: str,
        recordings: Recordings | None = None,
        **options: Unpack[RecordingOptions],
    ) -> Document:
        """Like `add_dataset`, to one that is there."""
        files, fields = recording_parts(recordings, options)
        return self._connection.upload(path_of("datasets", dataset, "runs"), files, **fields)

    def compare(
        self,
        model: str,
        recordings: Recordings,
        *,
        buses: Iterable[str | int] = (),
        measures: Mapping[str, Any] | None = None,
        **options: Unpack[RecordingOptions],
    ) -> Document:
        """A model's errors, metrics and curves beside reference runs, which are not stored."""
        files, fields = recording_parts(recordings, options)
        files |= {} if measures is None else {"measures": to_json(measures)}
        fields |= {"model": model, "buses": ",".join(map(str, buses))}
        return self._connection.upload(path_of("comparisons"), files, **fields)

    def delete_dataset(self, name: str) -> None:
        self._connection.change("DELETE", path_of("datasets", name))

    # Jobs and schedules

    def train(self, model: str, **settings: Any) -> Job:
        """Starts training on a `grid`, perhaps from a `dataset`, or on a plugin `system`.

        With `start_from`, it begins with that version's fit, grid, dataset and settings.
        """
        return self._submit({"kind": "train", "model": model, **settings})

    def augment(self, model: str, **settings: Any) -> Job:
        """Starts giving a model an encoder, or teaching it wider `ranges` or a wider `scale`."""
        return self._submit({"kind": "augment", "model": model, **settings})

    def study(self, model: str | None = None, **settings: Any) -> Job:
        """Starts screening `contingencies` (by default n-1), `scenarios` or `monte_carlo` draws.

        With `grid` in place of a model, it simulates that grid's stated devices.
        `contingency_list` is the path of a CSV file, a PSS/E .con file or a MATPOWER change table.
        """
        settings |= {"model": model} if model else {}
        if not isinstance(settings.get("contingency_list"), str | os.PathLike):
            return self._submit({"kind": "study", **settings})
        files = {
            "contingency_list": content_of(settings.pop("contingency_list"), "contingency_list")
        }
        files["settings"] = to_json(self._translated(settings))
        return self._handle(self._connection.upload(path_of("studies"), files))

    def job(self, job_id: str) -> Job:
        return self._handle(self._connection.get(path_of("jobs", job_id)))

    def jobs(self, status: str | None = None, *, limit: int = 100) -> list[Document]:
        """The newest first."""
        return self._list("jobs", status=status, limit=limit)

    def schedules(self) -> list[Document]:
        return self._list("schedules")

    def add_schedule(self, cron: str, job: Mapping[str, Any], *, timezone: str = "UTC") -> Document:
        """`job` is such as `{"kind": "train", "model": "mine", "grid": "my-grid"}`."""
        body = {"cron": cron, "timezone": timezone, "job": self._translated(job)}
        return self._connection.change("POST", path_of("schedules"), body)

    def pause_schedule(self, schedule_id: str) -> Document:
        return self._connection.change("POST", path_of("schedules", schedule_id, "pause"))

    def resume_schedule(self, schedule_id: str) -> Document:
        return self._connection.change("POST", path_of("schedules", schedule_id, "resume"))

    def delete_schedule(self, schedule_id: str) -> None:
        self._connection.change("DELETE", path_of("schedules", schedule_id))

    def _submit(self, job: Document) -> Job:
        body = self._translated(job)
        return self._handle(self._connection.submit(path_of("jobs"), body, uuid.uuid4().hex))

    def _translated(self, job: Mapping[str, Any]) -> Document:
        body = dict(job)
        if body.get("scenarios") is not None:
            body["scenarios"] = scenarios_of(body["scenarios"], self._grid_of(body))
        return body

    def _handle(self, job: Document) -> Job:
        return Job(self._connection, job["id"], job["kind"])

    # Models

    def models(self) -> list[Document]:
        """Each one's `name`, `versions` and `aliases`."""
        return self._list("models")

    def model(self, name: str) -> Document:
        """As in `models`, with each version's card."""
        return self._connection.get(path_of("models", name))

    def set_alias(self, name: str, version: int, alias: str = "production") -> Document:
        path = path_of("models", name, "aliases", alias)
        return self._connection.change("PUT", path, {"version": version})

    def delete_alias(self, name: str, alias: str) -> None:
        self._connection.change("DELETE", path_of("models", name, "aliases", alias))

    def roll_back(
        self, name: str, *, from_version: int | None = None, to_version: int | None = None
    ) -> Document:
        """Returns `production` to the version that had it before, if the given ones still hold."""
        body = {"from_version": from_version, "to_version": to_version}
        return self._connection.change("POST", path_of("models", name, "rollback"), body)

    def export_model(self, name: str, version: int, file: FileName) -> None:
        archive = self._connection.download(path_of("models", name, "versions", version, "archive"))
        Path(file).expanduser().write_bytes(archive)

    def import_model(self, name: str, file: FileName) -> Document:
        """As the next version of `name`. No alias moves."""
        path = path_of("models", name, "versions")
        return self._connection.upload(path, {"file": content_of(file)})

    def delete_model(
        self, name: str, version: int | None = None, *, with_aliases: bool = False
    ) -> None:
        """One version, or all. With all, `with_aliases` also takes the model out of production."""
        which = () if version is None else ("versions", version)
        query = "?with_aliases=true" if with_aliases else ""
        self._connection.change("DELETE", path_of("models", name, *which) + query)

    # Systems other than grids

    def systems(self) -> list[Document]:
        return self._list("systems")

    def system_rollouts(
        self,
        system: str,
        model: str,
        scenarios: Iterable[Mapping[str, Any]] | NDArray[np.floating[Any]],
        *,
        t_end_s: float | None = None,
        dt_s: float | None = None,
    ) -> SystemRollouts:
        """From dicts with a `state` or a `history`, or from an array of scenario by state."""
        listed = [each if isinstance(each, Mapping) else {"state": each} for each in scenarios]
        body = {"model": model, "t_end_s": t_end_s, "dt_s": dt_s, "scenarios": listed}
        path = path_of("systems", system, "rollouts")
        return SystemRollouts.of(self._connection.ask_arrays(path, body))

    def system_estimate(
        self, system: str, model: str, time_s: ArrayLike, states: ArrayLike
    ) -> Estimate:
        """A hybrid system's parameters, from its states as time by state."""
        body = {"model": model, "time_s": time_s, "states": states}
        return Estimate.of(self._connection.ask(path_of("systems", system, "estimates"), body))

    def _list(self, kind: str, **query: str | int | None) -> list[Document]:
        return list(self._connection.get(path_of(kind), **query)[kind])
