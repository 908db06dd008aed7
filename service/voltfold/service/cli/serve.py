"""voltfold serve."""

import gc
import logging
import os
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import click

from voltfold.grid_cases.errors import InputError
from voltfold.service.api.access import Access
from voltfold.service.cli.common import data_dir_option, device_option, option
from voltfold.service.limits import limits

log = logging.getLogger(__name__)

SHUTDOWN_GRACE_S = 20
# uvloop accepts one connection for each listener in a turn of its loop. Under load turns are long,
# and with one listener a crowd would wait in the system's queue, where no 503 can reach it.
LISTENERS = 32


@click.command()
@option("--host", "The address to listen on. Any but loopback needs a key.", default="127.0.0.1")
@option(
    "--port", "The port to listen on; 0 picks one.", default=8000, type=click.IntRange(0, 65535)
)
@option("--allowed-hosts", "The names that browsers use for this server, with commas.", default="")
@data_dir_option
@device_option
def serve(host: str, port: int, allowed_hosts: str, data_dir: Path, device: str) -> None:
    """Start the HTTP service.

    Secrets come from the environment only: VOLTFOLD_API_KEY (read and roll out) and
    VOLTFOLD_ADMIN_KEY (everything), each also as a file named by ..._FILE, and VOLTFOLD_REDIS_URL.
    """
    from voltfold.service.logs import configure_logging, hide_in_logs

    access = Access.from_environment(os.environ, allowed_hosts.split(","))
    access.check_address(host)
    # First, so that a second server on this port fails before it has started anybody's job.
    with _listen(host, port) as listener:
        for key in access.keys:
            hide_in_logs(key)
        configure_logging()
        _run(listener, access, data_dir, device)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise InputError(
            "port", f"cannot listen on {host}:{port} ({reason}); pick another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small replies wait 40 ms
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Closing a connection waits for its last chunk, which a stalled client never takes.
        patience_ms = 2000 * limits().client_pause_s.most
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience_ms)
    if hasattr(socket, "TCP_CONGESTION") and ip_address(listener.getsockname()[0]).is_loopback:
        # Nothing congests here, and pacing by timers, as BBR does, halves a large reply's speed.
        with suppress(OSError):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    return listener


def _run(listener: socket.socket, access: Access, data_dir: Path, device: str) -> None:
    import uvicorn

    from voltfold.service.api.app import create_app
    from voltfold.service.services import Services

    services = Services.at(data_dir, device, os.environ.get("VOLTFOLD_REDIS_URL") or None)
    config = uvicorn.Config(
        create_app(services, access),
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_GRACE_S,
    )
    # Otherwise each large request makes the collector walk all that the imports have made.
    gc.freeze()
    sys.setswitchinterval(0.001)  # how long a small request waits for the GIL, each time
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    log.info("Listening.", extra={"url": url, "docs": f"{url}/docs", "data_dir": data_dir})
    server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt):  # raised again after a clean shutdown
        server.run([listener.dup() for _ in range(LISTENERS)])
    if not server.started:
        raise click.ClickException("The server could not start; the log above says why.")
