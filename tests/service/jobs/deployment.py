"""A real server, and with Redis a real worker, on one data directory. The benchmarks use it too."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

DEADLINE_S = 600  # a first run compiles the engine, perhaps on a busy machine
VOLTFOLD = [sys.executable, "-P", "-c", "from voltfold.service.cli import main; main()"]
# Seconds of work, with a checkpoint after each epoch. Too small to be any good.
QUICK = {
    "kind": "train",
    "grid": "ieee14",
    "architecture": "dense",
    "width": 8,
    "epochs": 60,
    "runs": 10,
    "horizon_s": 1,
}
ENDLESS = QUICK | {"epochs": 100_000}


def wait_for(condition, what, deadline_s=DEADLINE_S, every_s=0.05):
    end = time.monotonic() + deadline_s
    while not (found := condition()):
        if time.monotonic() > end:
            raise TimeoutError(f"Waited {deadline_s} s for {what}.")
        time.sleep(every_s)
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Deployment:
    """Its parts are `server`, `redis`, and `worker` with any suffix."""

    def __init__(self, folder: Path, *, redis: bool):
        self.folder, self.data_dir, self.processes = folder, folder / "data", {}
        self.parts = ["redis", "worker", "server"] if redis else ["server"]
        self.runner = "worker" if redis else "server"  # the part that runs the jobs
        self.password, self._port, self._redis_port = secrets.token_hex(8), free_port(), free_port()
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("VOLTFOLD_")}
        if redis:
            url = f"redis://:{self.password}@127.0.0.1:{self._redis_port}/0"
            self.environment["VOLTFOLD_REDIS_URL"] = url
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self._port}",
            timeout=DEADLINE_S,
            trust_env=False,
            limits=httpx.Limits(keepalive_expiry=1),  # sooner than the server closes one
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for part in list(self.processes):
            self.kill(part)
        self.http.close()

    def start(self, *parts):
        """By default, all that are not running."""
        for part in parts or [part for part in self.parts if part not in self.processes]:
            with (self.folder / f"{part}.log").open("ab") as log:
                self.processes[part] = subprocess.Popen(
                    self._command(part),
                    cwd=self.folder,
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        if "server" in self.processes:
            wait_for(lambda: self.answers("/healthz"), "the server")

    def kill(self, part):
        process = self.processes.pop(part)
        process.kill()
        process.wait()

    def stop(self, part):
        """With SIGTERM. Gives the exit status."""
        self.processes[part].terminate()
        self.processes[part].wait(DEADLINE_S)
        return self.processes.pop(part).returncode

    def answers(self, path):
        assert self.processes["server"].poll() is None, self.logs()
        try:
            return self.http.get(path).is_success
        except httpx.TransportError:
            return False

    def logs(self):
        return "\n".join(f"{path.name}:\n{path.read_text()}" for path in self.folder.glob("*.log"))

    def submit(self, request, **changes):
        reply = self.http.post("/v1/jobs", json=request | changes)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, job_id):
        return self.http.get(f"/v1/jobs/{job_id}").raise_for_status().json()

    def ended(self, job_id):
        wait_for(lambda: self.job(job_id)["ended"], f"the end of job {job_id}", every_s=0.2)
        return self.job(job_id)

    def checkpoints(self, job_id):
        return list((self.data_dir / "jobs" / job_id).glob("checkpoints/*/*.safetensors"))

    def under_way(self, job_id):
        """Waits for the job's first checkpoint, and gives its process."""

        def has_checkpoint():
            record = (self.data_dir / "jobs" / job_id / "job.json").read_text()
            assert '"ended":null' in record, record
            return self.checkpoints(job_id)

        wait_for(has_checkpoint, f"a checkpoint of job {job_id}", every_s=0.02)
        return self.process_of(job_id)

    def process_of(self, job_id):
        def find():
            for parent in self.processes.values():
                with suppress(psutil.Error):
                    for child in psutil.Process(parent.pid).children():
                        if job_id in str([child.cmdline(), child.open_files()]):
                            return child
            return None

        return wait_for(find, f"the process of job {job_id}")

    def _command(self, part):
        if part == "redis":
            # Nothing is saved, so each restart is the worst case: Redis has forgotten all.
            settings = f'bind 127.0.0.1\nport {self._redis_port}\nsave ""\n'
            (self.folder / "redis.conf").write_text(f"{settings}requirepass {self.password}\n")
            return ["redis-server", "redis.conf"]
        command = ["serve", "--port", str(self._port)] if part == "server" else ["worker"]
        return [*VOLTFOLD, *command, "--data-dir", str(self.data_dir), "--device", "cpu"]
