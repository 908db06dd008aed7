"""A real `voltfold serve` on an empty data directory, for the length of a benchmark."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

PATIENCE_S = 600  # a first start compiles the engine


@contextmanager
def running_server() -> Iterator[httpx.Client]:
    """A client for the server, once that is ready."""
    command = [sys.executable, "-c", "from voltfold.service.cli import main; main()", "serve"]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("VOLTFOLD_")}
    with TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        options = ["--port", "0", "--device", "cpu", "--data-dir", f"{folder}/data"]
        with log.open("w") as file:
            server = subprocess.Popen([*command, *options], env=environment, stderr=file)
        try:
            url = _url_when_ready(server, log)
            with httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
            server.wait()


def _url_when_ready(server: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + PATIENCE_S
    while server.poll() is None and time.monotonic() < deadline:
        for line in log.read_text().split("\n")[:-1]:
            if '"url"' in line:
                url: str = json.loads(line)["url"]
                if httpx.get(f"{url}/readyz", timeout=PATIENCE_S, trust_env=False).is_success:
                    return url
        time.sleep(0.25)
    raise RuntimeError(f"The server did not get ready:\n{log.read_text()}")
