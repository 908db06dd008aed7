"""A request for parameter estimates, and its reply. HTTP and the command line share both."""

from typing import Annotated

import numpy as np
from pydantic import Field, RootModel

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.files.events_file import read_events
from voltfold.grid_cases.recordings.reading import read_recording
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Window
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.text import decoded
from voltfold.models.grid.estimation.estimator import power_curves
from voltfold.models.grid.estimation.storing import with_estimates
from voltfold.models.grid.estimation.trust_reasons import estimate_reasons
from voltfold.models.grid.surrogate.trust import ASSUMED
from voltfold.service.api.schemas.rollouts import TrustReport, trust_report
from voltfold.service.api.uploads import File, TextOrFile
from voltfold.service.inference.operating_points import AtSnapshot, Snapshots
from voltfold.service.inference.windows import Events, WindowIn, window_of
from voltfold.service.limits import limits
from voltfold.service.registry.store import ModelStore, ModelVersion
from voltfold.service.storage.snapshots import SnapshotStore
from voltfold.service.validation_errors import parsed

ByBus = dict[str, dict[str, float]]


class EstimateOptions(Strict):
    model: str
    """One with an encoder: `name` (its production version), `name@3` or `name@alias`."""
    refine: bool = False
    """Also fit the model to the window, starting from the encoder's result."""
    curves: bool = False
    """Also give each source's measured and modelled power."""
    accept_assumed: bool = False
    """Judge the estimate as if the grid's assumed devices had been stated."""


class EstimateRequest(WindowIn, EstimateOptions):
    pass


class EstimateUpload(EstimateOptions):
    file: File
    """One run as a dataset takes it, in CSV or COMTRADE; or a window in JSON."""
    events: TextOrFile = None
    """A list in JSON, or a dataset's events.json with one run."""
    columns: TextOrFile = None
    """As for a dataset."""
    snapshot: str | None = None


class PowerCurves(Strict):
    """Active power at one source, with its measured terminal played back to the model."""

    time_s: list[float]
    """From the window's first sample."""
    measured_mw: list[float]
    before_mw: list[float]
    """With the model's own parameters."""
    after_mw: list[float]


class EstimateReply(Strict):
    model: str
    """The version that answered."""
    parameters: ByBus
    """By source bus, in the form that a scenario takes. Only those that the window shows."""
    uncertainty: ByBus
    """One standard deviation of each, in its own unit."""
    model_parameters: ByBus
    """The model's own, of the sources that were measured."""
    rating_mva: dict[str, float]
    """On which each of those sources' parameters are."""
    too_quiet: list[str]
    """Source buses that move too little in this window to tell any parameter."""
    refined: bool
    noise_pu: float
    """As measured in the window: on each part of each voltage, at 50 Hz."""
    trust: TrustReport
    notes: list[str]
    """What was done to the window."""
    curves: Annotated[dict[str, PowerCurves] | None, Field(exclude_if=lambda own: own is None)] = (
        None
    )
    """By source bus, if they were asked for."""


class StoredEstimate(Strict):
    """As in an estimate's reply."""

    parameters: dict[str, dict[str, Annotated[float, Field(gt=0)]]]
    uncertainty: dict[str, dict[str, Annotated[float, Field(ge=0)]]] = Field(default_factory=dict)

    def add_to(self, models: ModelStore, version: ModelVersion) -> ModelVersion:
        if not any(self.parameters.values()):
            raise InputError("parameters", "is empty, so there is nothing to store.")
        start = models.load(version), models.card(version)
        return models.add(version.name, *with_estimates(*start, self.parameters, self.uncertainty))


class WindowFile(AtSnapshot):
    """A file's content, with what goes beside it."""

    content: bytes
    events: bytes | None = None
    columns: bytes | None = None

    def read(self, snapshots: SnapshotStore, grid: Grid) -> tuple[Grid, Window]:
        events = _events_in(self.events or b"[]")
        if _is_an_object(self.content):
            window = parsed(WindowIn, self.content, "window")
            given = {"snapshot": self.snapshot, "events": events}
            return at_its_snapshot(
                window.model_copy(update={k: v for k, v in given.items() if v}), snapshots, grid
            )
        grid = Snapshots(grid, snapshots, self).of_request()
        recording = read_recording(
            self.content, grid, columns=self.columns, limits=limits().archives
        )
        return grid, window_of(recording, grid, events)


def _is_an_object(content: bytes) -> bool:
    return decoded(content[:64]).lstrip().startswith("{")


def _events_in(content: bytes) -> tuple[Event, ...]:
    if not _is_an_object(content):
        return parsed(RootModel[Events], content, "events").root
    if len(runs := list(read_events(content).values())) != 1:
        raise InputError("events", f"lists {len(runs)} runs; give the events of this one alone.")
    return runs[0].events


def at_its_snapshot(window: WindowIn, snapshots: SnapshotStore, grid: Grid) -> tuple[Grid, Window]:
    grid = Snapshots(grid, snapshots, window).of_request()
    return grid, window.on(grid)


def ask_estimate(
    given: WindowIn | WindowFile,
    options: EstimateOptions,
    models: ModelStore,
    snapshots: SnapshotStore,
) -> EstimateReply:
    version = models.resolve(options.model)
    model = models.load(version)
    estimator, tuning, grid = model.estimator, model.tuning, model.grid
    snapshot, window = (
        given.read(snapshots, grid)
        if isinstance(given, WindowFile)
        else at_its_snapshot(given, snapshots, grid)
    )
    found = model.estimate(window, refine=options.refine, snapshot=snapshot)
    is_measured = np.isin(np.arange(len(grid.sources)), found.reading.sources)
    own = tuning.by_bus(np.where(is_measured[:, None], tuning.values, np.nan))
    parameters, reasons = tuning.by_bus(found.parameters), estimate_reasons(estimator, found)
    if not options.accept_assumed and model.dynamics_assumed:
        reasons.append(ASSUMED)
    curves = {
        grid.sources[source].bus: PowerCurves(
            time_s=time_s.round(6).tolist(),
            **dict(
                zip(
                    ("measured_mw", "before_mw", "after_mw"),
                    power_mw.round(4).tolist(),
                    strict=True,
                )
            ),
        )
        for source, (time_s, power_mw) in (power_curves(found) if options.curves else {}).items()
    }
    ratings_mva = zip(grid.sources, tuning.ratings_mva.round(6).tolist(), strict=True)
    return EstimateReply(
        model=str(version),
        parameters=parameters,
        uncertainty=tuning.by_bus(found.uncertainty),
        model_parameters=own,
        rating_mva={source.bus: mva for source, mva in ratings_mva if source.bus in own},
        too_quiet=[bus for bus in own if bus not in parameters],
        refined=options.refine,
        noise_pu=found.reading.noise_pu,
        trust=trust_report(reasons),
        notes=list(found.reading.notes),
        curves=curves if options.curves else None,
    )
