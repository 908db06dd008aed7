"""The folder of measured data that a plugin system may learn from."""

import os
from pathlib import Path

VARIABLE = "VOLTFOLD_MEASUREMENTS"


def measurements_folder() -> Path | None:
    """Only the operator names it, so that no client can have the service read a path."""
    named = os.environ.get(VARIABLE)
    return Path(named).expanduser() if named else None


def measurements_state() -> str:
    """Changes when a file at the top of that folder does, and so tells stale checkpoints."""
    folder = measurements_folder()
    files = sorted(folder.iterdir()) if folder and folder.is_dir() else []
    return repr([(file.name, file.lstat().st_size, file.lstat().st_mtime_ns) for file in files])
