"""What the subcommands share."""

import atexit
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
from tqdm import tqdm

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.progress import Progress
from voltfold.service.errors import OverloadedError
from voltfold.service.limits import limits

F = TypeVar("F", bound=Callable[..., Any])
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


class Commands(click.Group):
    """Shows a user's mistake as one line, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        # By default torch's threads spin while they wait, which is ruinous beside other work.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        # Imports make a million objects that stay, and a batch ten lists for each scenario, none
        # of them in a cycle. The collector would walk them all, again and again and at the end.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        try:
            limits()  # a bad setting shows now, and not at the first request
            return super().invoke(ctx)
        except (InputError, UnreadableError, OverloadedError, OSError) as error:
            raise click.ClickException(str(error)) from None


def option(flag: str, help: str, **settings: Any) -> Callable[[F], F]:
    name = flag.removeprefix("--").split("/")[0].replace("-", "_")
    return click.option(
        flag, name, envvar=f"VOLTFOLD_{name.upper()}", help=help, show_default=True, **settings
    )


def plot_option(default_file: str, help: str) -> Callable[[F], F]:
    return option(
        "--plot",
        f"{help} [file: {default_file}]",
        type=NEW_FILE,
        is_flag=False,
        flag_value=default_file,
    )


data_dir_option = option(
    "--data-dir",
    "Where grids, models and jobs are kept.",
    default="~/.voltfold",
    type=click.Path(file_okay=False, path_type=Path),
    callback=lambda _context, _option, path: path.expanduser().absolute(),
)
snapshot_option = option("--snapshot", "A stored snapshot of the grid, or @latest, to start from.")
device_option = option("--device", "auto, cpu, cuda or cuda:N.", default="auto")
measurements_option = option(
    "--measurements",
    "A folder of measured data, for a system that learns from some.",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Those that were left out get the defaults of whatever they are for."""
    return {name: value for name, value in options.items() if value is not None}


@contextmanager
def progress_bar(losses: list[tuple[str, float]]) -> Iterator[Progress]:
    """Adds each reported stage and loss to `losses`."""
    shape = "{percentage:3.0f}%|{bar:30}| {elapsed} {desc}"
    with tqdm(total=1.0, bar_format=shape, mininterval=0.5, miniters=0) as bar:

        def show(share: float, stage: str, loss: float | None) -> None:
            bar.set_description_str(stage + ("" if loss is None else f", loss {loss:.1e}"), False)
            bar.update(share - bar.n)
            if loss is not None:
                losses.append((stage, loss))

        yield Progress(show)
