"""One real server for all of the client's tests, and a relay in front of it that misbehaves."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from service.jobs.deployment import Deployment, wait_for
from voltfold.client import Client


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("client"), redis=False) as deployment:
        deployment.start()
        wait_for(lambda: deployment.answers("/readyz"), "the engine", every_s=0.2)
        yield deployment


@pytest.fixture
def url(server):
    return str(server.http.base_url).rstrip("/")


@pytest.fixture
def client(url):
    with Client(url) as client:
        yield client


class _Relay(BaseHTTPRequestHandler):
    """Each request meets the next of `faults`, and once those are used up is just passed on.

    A fault is a status with headers and a body, sent in the server's place; or a function that
    spoils the server's reply, and gives None to lose it.
    """

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self.headers)
        fault = self.server.faults.pop(0) if self.server.faults else bytes
        if callable(fault):
            passed = {name: value for name, value in self.headers.items() if name != "Host"}
            reply = self.server.behind.request(
                self.command, self.path, content=body, headers=passed
            )
            kind = {"Content-Type": reply.headers.get("Content-Type", "")}
            fault = reply.status_code, kind, fault(reply.content)
        status, headers, content = fault
        if content is not None:  # sent with no length, so that HTTP cannot tell if it is whole
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def relay(server):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as relay:
        relay.behind, relay.faults, relay.seen = server.http, [], []
        relay.url = f"http://127.0.0.1:{relay.server_port}"
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        with Client(relay.url) as relay.client:
            yield relay
        relay.shutdown()
