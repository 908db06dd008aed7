"""voltfold worker."""

import os
from pathlib import Path

import click

from voltfold.grid_cases.errors import InputError
from voltfold.service.cli.common import data_dir_option, device_option


@click.command()
@data_dir_option
@device_option
@click.option("--check", is_flag=True, help="Exit with 0 if a worker on this host is healthy.")
def worker(data_dir: Path, device: str, check: bool) -> None:
    """Run jobs from the Redis server at VOLTFOLD_REDIS_URL: a study and one other at a time."""
    from redis import RedisError

    from voltfold.service.jobs.queues.redis_worker import is_healthy, work
    from voltfold.service.logs import configure_logging

    # Not an option: other users of the machine can read a command line, and it holds a password.
    url = os.environ.get("VOLTFOLD_REDIS_URL")
    if not url:
        raise InputError(
            "VOLTFOLD_REDIS_URL",
            "is not set; set it to the server's, such as redis://localhost:6379/0. Without Redis no"
            " worker is needed: `voltfold serve` runs the jobs itself.",
        )
    if check:
        try:
            if not is_healthy(url):
                raise click.ClickException("No worker on this host has reported to Redis lately.")
        except RedisError as error:
            raise click.ClickException(f"Redis cannot be used: {error}") from None
        click.echo("The worker is healthy.")
        return
    if device not in ("auto", "cpu"):  # the worker itself has no other need of torch
        from voltfold.service.accelerators import gpus_for

        gpus_for(device)
    configure_logging()
    work(data_dir, url, device)
