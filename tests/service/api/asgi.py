"""A client that talks to the app as the server does, so that a test can stall it or hang up."""

import asyncio
import io
import json

import numpy as np

from service.api.calls import MODEL

PATIENCE_S = 600  # the first request of all compiles the engine


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.005)


class Caller:
    """Starts at once. It takes `most_messages` of the reply, and then stalls."""

    def __init__(self, app, scenarios, *, uploads=True, most_messages=np.inf, **fields):
        path, target = ("simulations", {}) if "grid" in fields else ("rollouts", {"model": MODEL})
        request = target | {"t_end_s": 2, "scenarios": scenarios} | fields
        self._body, self._uploads, self._most = json.dumps(request).encode(), uploads, most_messages
        self.hang_up, self.messages, self.was_read = asyncio.Event(), [], False
        headers = [
            (b"host", b"localhost"),
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(self._body)),
            (b"accept", b"application/x-npz"),
        ]
        scope = {"type": "http", "method": "POST", "path": f"/v1/{path}", "query_string": b""}
        self.task = asyncio.create_task(
            app(scope | {"headers": headers}, self._receive, self._send)
        )

    async def ended(self):
        await asyncio.wait_for(self.task, PATIENCE_S)
        return self

    @property
    def status(self):
        return self.messages[0]["status"]

    @property
    def content(self):
        return b"".join(message["body"] for message in self.messages[1:])

    @property
    def is_complete(self):
        return len(self.messages) > 1 and not self.messages[-1].get("more_body")

    @property
    def arrays(self):
        return dict(np.load(io.BytesIO(self.content)))

    async def _receive(self):
        if self._uploads and not self.was_read:
            self.was_read = True
            return {"type": "http.request", "body": self._body}
        await self.hang_up.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        if len(self.messages) >= self._most:
            await self.hang_up.wait()
        else:
            self.messages.append(message)
