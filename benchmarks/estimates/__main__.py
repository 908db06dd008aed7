"""Prints the figures of docs/estimates.md, in Markdown.

    python -m benchmarks.estimates RECORDINGS [PART ...]

RECORDINGS is a folder with the sets `ieee39` and `ieee39_shifted`. The parts `learners` and
`intervals` run ANDES (make bench-install). Its runs and the trained models are kept in the cache:
empty that after a change to training.
"""

from pathlib import Path

import click
from benchmarks.estimates import fleet, machines, speed

from voltfold.models.model_file import read_model
from voltfold.service.registry.store import PRETRAINED

PARTS = "shifted", "learners", "intervals", "speed", "fleet-learners", "fleet-intervals"


@click.command(help=__doc__)
@click.argument("recordings", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--cache", default=".bench_cache", type=Path)
@click.option("--windows", default=200, help="For the intervals. The learners' tables get 30%.")
def main(recordings: Path, parts: tuple[str, ...], cache: Path, windows: int) -> None:
    models, fewer = cache / "estimates" / "models", round(0.3 * windows)
    for part in parts or PARTS:
        if part == "fleet-learners":
            fleet.print_learners(models, fewer)
        elif part == "fleet-intervals":
            fleet.print_intervals(read_model(PRETRAINED / "ieee14-fleet"), windows)
        elif part == "learners":
            machines.print_learners(machines.learned(recordings, models), models, cache, fewer)
        elif part == "speed":
            start = machines.learned(recordings, models)
            speed.print_speed(start, machines.shared_cases(start[0], recordings))
        else:
            model = machines.augmented(machines.learned(recordings, models), models)
            if part == "shifted":
                machines.print_shared(model, recordings)
            else:
                machines.print_intervals(model, cache, windows)


if __name__ == "__main__":
    main()
