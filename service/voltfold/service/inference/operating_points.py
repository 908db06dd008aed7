"""The snapshots that a request names or describes."""

from dataclasses import dataclass, field

from scipy.sparse import coo_array

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.grid_cases.snapshots.steady import steady_state
from voltfold.grid_cases.strict import Strict
from voltfold.models.threads import stop_if_abandoned
from voltfold.service.limits import limits
from voltfold.service.storage.snapshots import SnapshotStore


class AtSnapshot(Strict):
    """The fields by which a request or one of its scenarios chooses an operating point."""

    snapshot: str | None = None
    """A stored snapshot of the grid, or `@latest`. A scenario's replaces its request's."""
    dispatch: Dispatch | None = None
    """Changes to the snapshot, or else to the grid. A scenario's come after its request's."""


@dataclass(eq=False)
class Snapshots:
    """Of one request. Equal ones become one object, so that each is prepared only once."""

    grid: Grid
    store: SnapshotStore
    request: AtSnapshot = field(default_factory=AtSnapshot)
    _known: dict[tuple[object, ...], Grid] = field(default_factory=dict)

    def of_request(self) -> Grid:
        """The grid itself if it chooses none."""
        return self._changed(self._stored(self.request.snapshot), self.request.dispatch)

    def of(self, scenario: AtSnapshot) -> Grid:
        stored = self._stored(
            self.request.snapshot if scenario.snapshot is None else scenario.snapshot
        )
        return self._changed(self._changed(stored, self.request.dispatch), scenario.dispatch)

    def steady(self, grid: Grid, voltages: Complexes | None, matrix: coo_array | None) -> Grid:
        if voltages is None and matrix is None:
            return grid
        given = voltages, *(() if matrix is None else (matrix.data, *matrix.coords))
        key = grid, *(each is None or each.tobytes() for each in given)
        if key not in self._known:
            self._count("start")
            self._known[key] = steady_state(grid, voltages, matrix)
        return self._known[key]

    def _stored(self, name: str | None) -> Grid:
        if name is None:
            return self.grid
        if (name,) not in self._known:
            self._count("snapshot")
            self._known[name,] = self.store.get(self.grid, name)
        return self._known[name,]

    def _changed(self, grid: Grid, dispatch: Dispatch | None) -> Grid:
        if dispatch is None:
            return grid
        # A request's own is met once for each scenario, and may be long.
        key = grid, dispatch is self.request.dispatch or dispatch.model_dump_json()
        if key not in self._known:
            self._count("dispatch")
            self._known[key] = redispatched(grid, dispatch)
        return self._known[key]

    def _count(self, field: str) -> None:
        stop_if_abandoned()
        count = len(self._known) + 1
        for limit, amount in (
            (limits().snapshots, count),
            (limits().snapshot_buses, count * self.grid.size),
        ):
            if amount > limit.most:
                raise limit.refusal(field)
