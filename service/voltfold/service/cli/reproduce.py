"""voltfold reproduce."""

import time
from pathlib import Path

import click

from voltfold.models.experiments.catalogue import EXPERIMENTS, load_experiment
from voltfold.models.experiments.experiment import Setup
from voltfold.service.cli.common import device_option, measurements_option, option, progress_bar


@click.command()
@click.argument("name", type=click.Choice(list(EXPERIMENTS)))
@option("--full", "The papers' sizes, which want a GPU.", is_flag=True)
@option("--seeds", "How many, from 0 up. By default, by experiment.", type=click.IntRange(1, 100))
@option(
    "--effort",
    "Multiplies the budget; 0.05 only tries the code.",
    type=click.FloatRange(0.001, 100),
    default=1.0,
)
@option(
    "--out",
    "The folder for tables and plots. By default, results/NAME.",
    type=click.Path(file_okay=False, path_type=Path),
)
@option("--plot", "Changes nothing: the plots are always written.", is_flag=True, hidden=True)
@measurements_option
@device_option
def reproduce(
    name: str,
    full: bool,
    seeds: int | None,
    effort: float,
    out: Path | None,
    plot: bool,
    measurements: Path | None,
    device: str,
) -> None:
    """Run one of the papers' experiments, and write its table and plots beside their figures."""
    from voltfold.models.experiments.report_files import markdown, write_report
    from voltfold.service.accelerators import training_device

    experiment, folder = load_experiment(name), out or Path("results", name)
    device, count = training_device(device), seeds or experiment.seeds
    folder.mkdir(parents=True, exist_ok=True)  # fail now, not after the work
    started_s, started_cpu_s = time.monotonic(), time.process_time()
    with progress_bar([]) as progress:
        setup = Setup(tuple(range(count)), full, effort, device, measurements, progress)
        report = experiment.run(setup)
        progress.report(1, "done")
    facts = [
        f"Seeds: {count}. It took {(time.monotonic() - started_s) / 60:.1f} minutes on {device},"
        f" and {(time.process_time() - started_cpu_s) / 60:.1f} CPU-minutes."
    ]
    text = markdown(experiment.title, report, facts)
    click.echo(text)
    write_report(folder, report, text)
    click.echo(f"Wrote {folder}.")
