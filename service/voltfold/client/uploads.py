"""What users have at hand, as the files that the server takes."""

import io
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from voltfold.client.errors import VoltfoldError, refusal
from voltfold.client.nets import is_net
from voltfold.client.wire import to_json

FileName = str | os.PathLike[str]
Recordings = FileName | Mapping[str, ArrayLike]

_RECORDING_SUFFIXES = ".csv", ".tsv", ".txt", ".dat", ".cfg", ".cff", ".npz", ".npy"


def content_of(file: FileName, field: str = "file") -> bytes:
    try:
        return Path(file).expanduser().read_bytes()
    except OSError as error:
        raise refusal(field, f"cannot read {os.fspath(file)!r}: {error.strerror}.") from None


def grid_file(case: object) -> bytes:
    if isinstance(case, str | os.PathLike):
        return content_of(case)
    if not is_net(case):
        raise refusal("case", "must be a pandapower net, or the path of a .raw, .m or .json file.")
    return str(sys.modules["pandapower"].to_json(case)).encode()


def load_model_text(load_model: object) -> str | None:
    if load_model is None or isinstance(load_model, str):
        return load_model
    try:
        return to_json(load_model).decode()
    except VoltfoldError:
        raise refusal("load_model", "must be a word, or shares that are from 0 to 1.") from None


class RecordingOptions(TypedDict, total=False):
    events: object  # for each run, in order or by name; it stands in for events.json
    columns: Mapping[str, str | None] | None  # signals, by the titles that are not understood
    tolerance_pu: float | None
    leave_out_failed: bool
    held: str | None  # in place of the recordings: the id that a refusal gave them


def recording_parts(
    recordings: Recordings | None, options: RecordingOptions
) -> tuple[dict[str, bytes], dict[str, object]]:
    """A form's files and fields. JSON goes as a file, since a field has a low limit."""
    fields: dict[str, object] = dict(options)
    documents = {name: fields.pop(name, None) for name in ("events", "columns")}
    files = {name: to_json(each) for name, each in documents.items() if each is not None}
    return files | ({} if recordings is None else {"file": recordings_file(recordings)}), fields


def recordings_file(recordings: Recordings) -> bytes:
    file = io.BytesIO()
    if isinstance(recordings, Mapping):
        arrays: dict[str, Any] = dict(recordings)
        np.savez(file, **arrays)
    elif (folder := Path(recordings).expanduser()).is_dir():
        with zipfile.ZipFile(
            file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            for path in sorted(folder.rglob("*")):
                if path.is_file() and _is_read(name := path.relative_to(folder)):
                    archive.write(path, name)
    else:
        return content_of(recordings)
    return file.getvalue()


def _is_read(name: Path) -> bool:
    """Whatever else lies in the folder stays on this machine."""
    is_hidden = any(part.startswith(".") for part in name.parts)
    is_run = name.suffix.lower() in _RECORDING_SUFFIXES
    return not is_hidden and (is_run or name.name.lower() in ("events.json", "columns.json"))
