"""voltfold serve."""

import logging
from pathlib import Path

import click

from voltfold.service.cli.common import data_dir_option, device_option, option


@click.command()
@option("--host", "The address to listen on.", default="127.0.0.1")
@option("--port", "The port to listen on.", default=8000, type=click.IntRange(1, 65535))
@data_dir_option
@device_option
def serve(host: str, port: int, data_dir: Path, device: str) -> None:
    """Start the HTTP service."""
    import uvicorn

    from voltfold.service.api.app import create_app
    from voltfold.service.services import Services

    logging.basicConfig(level=logging.INFO, format="%(levelname)s:     %(message)s")
    uvicorn.run(create_app(Services.at(data_dir, device)), host=host, port=port)
