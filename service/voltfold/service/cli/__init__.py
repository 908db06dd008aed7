"""The `voltfold` command. Each subcommand imports torch and Numba only when it runs."""

import click

from voltfold.service.cli.common import Commands
from voltfold.service.cli.import_grid import import_grid
from voltfold.service.cli.rollout import rollout
from voltfold.service.cli.serve import serve
from voltfold.service.cli.train import train


@click.group(cls=Commands, commands=[serve, import_grid, train, rollout])
@click.version_option(package_name="voltfold")
def main() -> None:
    """Fast power-grid transients. Each option can also be set as VOLTFOLD_<NAME>."""
