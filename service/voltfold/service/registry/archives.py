"""A model version as one zip file. An archive that comes in is anybody's file until checked."""

import io
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import TooLargeError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.same_grid import same_grid
from voltfold.grid_cases.stored import UnreadableError, require
from voltfold.models.grid.surrogate.checks import check_imported
from voltfold.models.model_file import (
    GRID,
    MANIFEST,
    WEIGHTS,
    Model,
    ModelCard,
    file_names,
    read_card,
    read_model,
)
from voltfold.models.systems.model import SystemModel, try_out
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.limits import limits
from voltfold.service.registry.store import ModelStore, ModelVersion, Origin
from voltfold.service.storage.files import checked_name, is_name
from voltfold.service.storage.grids import GridStore

MAX_BYTES = {MANIFEST: 16 * 2**20, GRID: 128 * 2**20, WEIGHTS: 256 * 2**20}  # unpacked
WAY_OUT = "Export the model again and send that file."


def export_model(models: ModelStore, version: ModelVersion) -> bytes:
    def packed(folder: Path) -> bytes:
        read_model(folder)  # damage is better found here than on the other machine
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name in file_names((folder / MANIFEST).read_bytes()):
                # An entry without a date, so that one version always gives the same bytes.
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, (folder / name).read_bytes(), zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    return models.read(version, packed)


def import_model(
    models: ModelStore, grids: GridStore, name: str, content: bytes
) -> tuple[ModelVersion, list[str]]:
    """The new version, and notes for the user. No alias moves: nothing here has measured it."""
    checked_name(name, "model")
    files = _unpacked(content)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for file, data in files.items():
            (folder / file).write_bytes(data)
        try:
            model = _checked(read_model(folder), read_card(folder))
        except UnreadableError as error:
            raise InputError("file", f"is not a sound model: {error}. {WAY_OUT}") from None
        except Exception as error:  # made-up content can fail in any library, in any way
            found = f"{type(error).__name__}: {str(error)[:200]}"
            raise InputError("file", f"is not a sound model ({found}). {WAY_OUT}") from None
    version = models.add_files(name, files, Origin(imported=True))
    return version, [] if isinstance(model, SystemModel) else _add_grid(grids, model.grid)


def _checked(model: Model, card: ModelCard) -> Model:
    if isinstance(model, SystemModel):
        require(try_out(model).status == "ok", "it fails on its own example")
    elif card.kind == "grid":
        require(card.grid == model.grid.name and is_name(card.grid), "its grid is misnamed")
        check_imported(model, card)
    return model


def _add_grid(grids: GridStore, grid: Grid) -> list[str]:
    """Clients look up a model's buses and branches under its grid's name."""
    with suppress(ConflictError):
        grids.add(grid)
        return [f"Its grid was added as {grid.name!r}."]
    with suppress(UnreadableError, NotFoundError):
        if same_grid(grids.get(grid.name), grid):
            return []
    return [
        f"Its grid is not the one called {grid.name!r} here. The model uses its own copy; do not"
        " compare it with simulations of this one."
    ]


def _unpacked(content: bytes) -> dict[str, bytes]:
    """Reads the files by name, in whatever folder; no path in the archive is ever used."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {name: _member(archive, name) for name in file_names(_member(archive, MANIFEST))}
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,  # encrypted, or packed by an unknown method
        ValueError,
    ):
        raise InputError("file", f"is not a whole, plain zip archive. {WAY_OUT}") from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    # A Windows path ends after either kind of slash.
    found = [entry for entry in archive.infolist() if PureWindowsPath(entry.filename).name == name]
    if len(found) != 1:
        raise InputError("file", f"must hold one {name}, and holds {len(found)}. {WAY_OUT}")
    if found[0].file_size > MAX_BYTES[name]:
        raise TooLargeError("file", f"its {name} is over the limit of {MAX_BYTES[name]:,} bytes.")
    limits().unpacked_bytes.check(found[0].file_size, "file", "export a smaller model")
    # Only for these two does zipfile unpack no more than it is asked for.
    if found[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("file", f"its {name} must be stored or deflated. {WAY_OUT}")
    with archive.open(found[0]) as file:
        return file.read(found[0].file_size)
