"""A real `voltfold serve` on an empty data directory, for the length of a benchmark."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

PATIENCE_S = 600  # a first start compiles the engine
VOLTFOLD = "-c", "from voltfold.service.cli import main; main()"


@dataclass(frozen=True)
class Server:
    client: httpx.Client
    pid: int
    log: Path
    ready_s: float  # from starting the process to the first 200 of /readyz


@contextmanager
def started_server(program: Sequence[str] = VOLTFOLD, device: str = "cpu") -> Iterator[Server]:
    """Once it is ready. `program` is Python's arguments for the command line's entry point."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("VOLTFOLD_")}
    with (
        TemporaryDirectory() as folder,
        httpx.Client(timeout=PATIENCE_S, trust_env=False) as client,
    ):
        log, before_s = Path(folder) / "log", time.perf_counter()
        options = ["serve", "--port", "0", "--device", device, "--data-dir", f"{folder}/data"]
        with log.open("w") as file:
            server = subprocess.Popen(
                [sys.executable, *program, *options], env=environment, stderr=file
            )
        try:
            client.base_url = _url_when_ready(server, log, client)
            yield Server(client, server.pid, log, time.perf_counter() - before_s)
        finally:
            client.close()
            server.terminate()
            server.wait()


@contextmanager
def running_server() -> Iterator[httpx.Client]:
    """A client for the server, once that is ready."""
    with started_server() as server:
        yield server.client


def _url_when_ready(server: subprocess.Popen[bytes], log: Path, client: httpx.Client) -> str:
    deadline = time.monotonic() + PATIENCE_S
    while server.poll() is None and time.monotonic() < deadline:
        for line in log.read_text().split("\n")[:-1]:
            if '"url"' in line:
                url: str = json.loads(line)["url"]
                if client.get(f"{url}/readyz").is_success:
                    return url
        time.sleep(0.1)
    raise RuntimeError(f"The server did not get ready:\n{log.read_text()}")
