"""Keeps what takes minutes to make, under a key of all that went into it."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.harness.report import note

import voltfold.models

COST = "cost.json"


@dataclass(frozen=True)
class Entry:
    folder: Path

    @classmethod
    def of(cls, cache: Path, name: str, *key: object) -> "Entry":
        return cls(cache / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}")

    @property
    def exists(self) -> bool:
        return self.folder.is_dir()

    def make(self, fill: Callable[[Path], None]) -> None:
        """The folder appears whole or not at all, with the time that filling it took."""
        note(f"making {self.folder}")
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self.folder.parent) as temporary:
            (draft := Path(temporary) / "draft").mkdir()
            cpu_before_s, before_s = _cpu_s(), time.perf_counter()
            fill(draft)
            cost = {"cpu_s": _cpu_s() - cpu_before_s, "wall_s": time.perf_counter() - before_s}
            (draft / COST).write_text(json.dumps(cost))
            shutil.rmtree(self.folder, ignore_errors=True)
            draft.rename(self.folder)

    @property
    def cost(self) -> dict[str, float]:
        """`cpu_s` and `wall_s`, from when it was made."""
        return json.loads((self.folder / COST).read_text())


def training_code() -> list[bytes]:
    """For the key of a trained model: other code would train another."""
    root = Path(voltfold.models.__file__).parent
    names = "*.py", "grid/surrogate/*.py", "grid/training/**/*.py"
    files = [file for name in names for file in sorted(root.glob(name))]
    return [file.read_bytes() for file in files]


def _cpu_s() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])
