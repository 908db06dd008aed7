"""What jobs read and write, opened in one go."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voltfold.service.store.grids import GridStore
from voltfold.service.store.models import ModelStore


@dataclass(frozen=True)
class Stores:
    grids: GridStore
    models: ModelStore

    @classmethod
    def at(cls, data_dir: Path) -> Self:
        return cls(GridStore(data_dir), ModelStore(data_dir))
