"""What jobs read and write, opened in one go."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voltfold.service.registry.store import ModelStore
from voltfold.service.storage.datasets import DatasetStore
from voltfold.service.storage.grids import GridStore
from voltfold.service.storage.snapshots import SnapshotStore


@dataclass(frozen=True)
class Stores:
    grids: GridStore
    datasets: DatasetStore
    models: ModelStore
    snapshots: SnapshotStore

    @classmethod
    def at(cls, data_dir: Path) -> Self:
        return cls(
            GridStore(data_dir),
            DatasetStore(data_dir),
            ModelStore(data_dir),
            SnapshotStore(data_dir),
        )
