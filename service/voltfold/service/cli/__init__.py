"""The `voltfold` command. Each subcommand imports what it needs only when it runs."""

import click

from voltfold.service.cli.common import Commands
from voltfold.service.cli.compare import compare
from voltfold.service.cli.datasets import dataset
from voltfold.service.cli.fleet import augment, estimate, train_fleet
from voltfold.service.cli.import_grid import import_grid
from voltfold.service.cli.models import models
from voltfold.service.cli.reproduce import reproduce
from voltfold.service.cli.rollout import rollout
from voltfold.service.cli.serve import serve
from voltfold.service.cli.snapshots import snapshot
from voltfold.service.cli.study import study
from voltfold.service.cli.train import train
from voltfold.service.cli.worker import worker

_LEARNING = [train, train_fleet, augment, reproduce]
_SERVING = [serve, worker, import_grid, snapshot, dataset, models]


@click.group(cls=Commands, commands=[*_SERVING, *_LEARNING, rollout, study, compare, estimate])
@click.version_option(package_name="voltfold")
def main() -> None:
    """Fast power-grid transients. Each option can also be set as VOLTFOLD_<NAME>."""
