"""voltfold serve, as a real process."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from click.testing import CliRunner

from service.api.calls import NUDGE, as_npz
from voltfold.service.cli import main
from voltfold.service.cli.serve import _listen

KEY = "read-0123456789abcdef"
PATIENCE_S = 600  # a first start compiles the engine


def eventually(find, server):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := find()):
        assert server.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def test_a_server_starts_serves_with_a_key_and_stops_cleanly(tmp_path, data_dir):
    (tmp_path / "key").write_text(KEY)
    settings = {"PORT": "0", "DATA_DIR": data_dir, "API_KEY_FILE": tmp_path / "key"}
    environment = os.environ | {f"VOLTFOLD_{name}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-c", "from voltfold.service.cli import main; main()", "serve"]
    log = tmp_path / "log"

    def lines():
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]]

    with log.open("w") as file:
        server = subprocess.Popen(command, env=environment, stderr=file)
    try:
        (url,) = eventually(lambda: [line["url"] for line in lines() if "url" in line], server)
        assert url.startswith("http://127.0.0.1:")
        with httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False) as client:
            eventually(lambda: client.get("/readyz").status_code == 200, server)
            assert client.get(f"/v1/grids/{KEY}").status_code == 401
            client.headers["X-API-Key"] = KEY
            with ThreadPoolExecutor(4) as threads:
                replies = list(threads.map(lambda n: as_npz(client, *[NUDGE] * n), (1, 600, 40, 1)))
        for arrays in replies:
            np.testing.assert_allclose(arrays["voltages"][-1], replies[0]["voltages"][0], atol=1e-9)
        server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE_S) == 0
    finally:
        server.kill()
        server.wait()
    assert [line["status"] for line in lines() if "request_id" in line] == [401, *[200] * 4]
    assert {line["level"] for line in lines()} == {"info"}
    assert KEY not in log.read_text()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "grid.example.org"])
def test_another_address_needs_a_key(monkeypatch, host):
    monkeypatch.setattr(
        socket, "create_server", lambda *_, **__: pytest.fail("It went on to listen.")
    )
    result = CliRunner().invoke(main, ["serve", "--host", host])
    assert result.exit_code == 1
    assert "VOLTFOLD_API_KEY" in result.output


def test_a_port_in_use_is_one_line_and_starts_nothing(data_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ["--port", str(taken.getsockname()[1]), "--data-dir", str(data_dir)]
        result = CliRunner().invoke(main, ["serve", *options])
    assert result.exit_code == 1
    assert result.output.startswith("Error: port: cannot listen")
    assert not data_dir.exists()


@pytest.mark.skipif(not hasattr(socket, "TCP_CONGESTION"), reason="this system has no such choice")
def test_connections_on_loopback_are_not_paced():
    with (
        _listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        method = accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)
    assert method.rstrip(b"\0") == b"reno"
