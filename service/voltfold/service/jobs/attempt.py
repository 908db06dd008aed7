"""What a running job may write. All of it is refused once the job is cancelled or taken over."""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from voltfold.grid_cases.stored import (
    digest,
    read_file,
    reading,
    unless_damaged,
)
from voltfold.models.checkpoints import Checkpoints
from voltfold.models.model_file import Tensors
from voltfold.models.progress import Progress
from voltfold.service.accelerators import training_device
from voltfold.service.jobs.checkpoint_files import dump_checkpoint, load_checkpoint
from voltfold.service.jobs.records import Document, Job, JobProgress, Loss, Use
from voltfold.service.jobs.store import CHECKPOINTS, JobStore
from voltfold.service.storage.files import checked_name, names_in, replace_file

if TYPE_CHECKING:
    from torch import Tensor

REPORT_EVERY_S = 1.0
MAX_LOSSES = 1000
LEAST_SHARE_FOR_ESTIMATE = 0.02


class SupersededError(BaseException):
    """The job is no longer this attempt's. Like SystemExit, it passes `except Exception`."""


class Attempt:
    def __init__(self, jobs: JobStore, job_id: str, number: int, device: str = "cpu") -> None:
        self.job_id, self.number, self.device_option = job_id, number, device
        self.folder = jobs.folder(job_id)
        self.progress = Progress(self._report)
        self._jobs, self._held = jobs, ExitStack()
        earlier = jobs.progress(job_id)
        self._share, self._losses = earlier.share, list(earlier.losses)
        self._stage: str | None = None
        self._first_share, self._began, self._written = earlier.share, time.monotonic(), -math.inf

    @cached_property
    def device(self) -> str:
        """The one that the option stands for."""
        return training_device(self.device_option)

    @contextmanager
    def fenced(self) -> Iterator[Job]:
        """While inside, the job is this attempt's and stays so."""
        with self._jobs.locked(self.job_id):
            job = self._jobs.record(self.job_id)
            if not job.is_run_by(self.number):
                raise SupersededError
            yield job

    def commit(self) -> None:
        """Fences the short rest of the job, so that a cancel stops all of its effects or none."""
        self._held.enter_context(self.fenced())

    def keep(self, uses: tuple[Use, ...]) -> None:
        """From now on, these cannot be deleted either while the job is unfinished."""
        with self._jobs.uses_locked(), self.fenced() as job:
            if new := [use for use in uses if use not in job.uses]:
                self._jobs.save(job, uses=(*job.uses, *new))

    def checkpoints(self, *inputs: str) -> Checkpoints:
        """Those made from the same `inputs`. Others are dropped, so that no data is ever mixed."""
        root, name = self.folder / CHECKPOINTS, digest("\n".join(inputs).encode())[:16]
        with self.fenced():
            for stale in set(names_in(root)) - {name}:
                self.note("The job's inputs have changed since its checkpoints; starting over.")
                shutil.rmtree(root / stale)
                self._share, self._first_share, self._losses = 0.0, 0.0, []
        return _CheckpointFiles(self, root / name)

    @contextmanager
    def asking_for_help(self, worth_it: bool) -> Iterator[None]:
        """Meanwhile, workers with nothing else to do run the job's `assist`."""
        flag = self._jobs.help_flag(self.job_id, self.number)
        if worth_it:
            with self.fenced():
                replace_file(flag, b"")
        try:
            yield
        finally:
            flag.unlink(missing_ok=True)

    def note(self, text: str) -> None:
        self._jobs.note(self.job_id, text)

    def finish(
        self,
        result: Document | None = None,
        error: str | None = None,
        *,
        keep_checkpoints: bool = False,
    ) -> None:
        with self._held, self.fenced() as job:
            self._write_progress()
            status = "succeeded" if error is None else "failed"
            self._jobs.save(
                job, status=status, result=result, error=error, keep_checkpoints=keep_checkpoints
            )

    def _report(self, share: float, stage: str, loss: float | None) -> None:
        # A resumed job passes quickly through what it had done; the bar does not go back for that.
        self._share = max(self._share, min(float(share), 1.0))
        if loss is not None and math.isfinite(loss):
            self._add_loss(Loss(attempt=self.number, progress=share, stage=stage, loss=loss))
        new_stage, self._stage = stage != self._stage, stage
        if new_stage or time.monotonic() - self._written >= REPORT_EVERY_S:
            with self.fenced():
                self._write_progress()
                if new_stage:
                    self.note(f"{share:4.0%} {stage}")

    def _add_loss(self, point: Loss) -> None:
        losses = self._losses
        while losses and losses[-1].attempt < self.number and losses[-1].progress >= point.progress:
            losses.pop()  # that work is being done again
        if len(losses) >= MAX_LOSSES:  # thinned evenly over the job, not more at its start
            spacing = 2 / MAX_LOSSES
            kept = {math.floor(old.progress / spacing): old for old in reversed(losses)}
            losses[:] = reversed(kept.values())
        losses.append(point)

    def _write_progress(self) -> None:
        self._written = time.monotonic()
        done, took_s = self._share - self._first_share, self._written - self._began
        known = done >= LEAST_SHARE_FOR_ESTIMATE
        progress = JobProgress(
            share=self._share,
            stage=self._stage,
            time_left_s=round(took_s / done * (1 - self._share), 1) if known else None,
            losses=tuple(self._losses),
        )
        self._jobs.save_progress(self.job_id, progress)


class _CheckpointFiles:
    def __init__(self, attempt: Attempt, folder: Path) -> None:
        self._attempt, self._folder = attempt, folder

    def load(self, key: str) -> dict[str, "Tensor"] | None:
        if not (path := self._path(key)).exists():
            return None
        with unless_damaged(), reading(f"Checkpoint {key}"):
            tensors = load_checkpoint(read_file(path.parent, path.name))
            self._attempt.note(f"Resuming from checkpoint {key}.")
            return tensors
        self._attempt.note(f"Checkpoint {key} is damaged; that part starts over.")
        return None

    def save(self, key: str, tensors: Tensors) -> None:
        content = dump_checkpoint(tensors)
        with self._attempt.fenced():
            replace_file(self._path(key), content)

    def _path(self, key: str) -> Path:
        return self._folder / f"{checked_name(key, 'checkpoint')}.safetensors"
