"""The `study` job: many scenarios on one model or grid, each with a verdict."""

from contextlib import suppress
from typing import Literal

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Document, Use
from voltfold.service.stores import Stores
from voltfold.service.studies.checks import check_study
from voltfold.service.studies.results import Results, rank
from voltfold.service.studies.searches import search
from voltfold.service.studies.settings import StudySettings
from voltfold.service.studies.shards import ShardPlan, Shards
from voltfold.service.studies.study import Study

# Of the progress bar. A search takes far longer than the table before it.
SCREENING_SHARE, SEARCHED_SHARE = 0.99, 0.05


class StudyJob(StudySettings, JobSpec):
    kind: Literal["study"]

    def uses(self) -> tuple[Use, ...]:
        if self.model is None:
            return (Use(kind="grid", name=self.grid or ""),)
        return (Use(kind="model", name=self.model),)

    def needs(self, stores: Stores) -> tuple[Use, ...]:
        """`@latest` only keeps the newest from being pruned, until the job starts and pins it."""
        if names := self.named_snapshots:
            with suppress(InputError, UnreadableError):  # `check` says what is wrong
                grid = self.grid or stores.models.card(stores.models.resolve(self.model or "")).grid
                return (*self.uses(), *_snapshot_uses(grid, names))
        return self.uses()

    def check(self, stores: Stores) -> None:
        check_study(Study.of(self, stores))

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        results = Results(attempt.folder)
        if not results.folder.exists():  # or an earlier attempt got that far
            shards = Shards(attempt)
            plan = shards.plan()
            study = Study.of(self, stores, plan)
            if names := [study.pinned(name) for name in self.named_snapshots]:
                attempt.keep(_snapshot_uses(study.grid.name, names))
            if plan is None:
                check_study(study)  # an alias may have moved since the job was submitted
            study = study.on(attempt.device_option)
            if study.gpu:
                attempt.note(f"Large batches run on {study.gpu.device.memory}.")
            plan = plan or shards.start_over(ShardPlan.of(study))
            share = SEARCHED_SHARE if self.transfer or self.redispatch else SCREENING_SHARE
            _screen(study, plan, shards, attempt, share)
            found = search(study, attempt.progress.part(share, SCREENING_SHARE))
            attempt.commit()
            rank(shards.folder, study, plan, found)
            shards.folder.rename(results.folder)
        return results.summary().model_dump(mode="json", exclude={"format_version"})

    def assist(self, stores: Stores, attempt: Attempt) -> None:
        shards = Shards(attempt)
        if plan := shards.plan():
            study = Study.of(self, stores, plan).on(attempt.device_option)
            for _ in shards.make_unclaimed(study, plan):
                pass


def _snapshot_uses(grid: str, names: list[str]) -> tuple[Use, ...]:
    return tuple(Use(kind="snapshot", name=f"{grid}/{name}") for name in names)


def _screen(study: Study, plan: ShardPlan, shards: Shards, attempt: Attempt, share: float) -> None:
    def report() -> None:
        done = 1 - len(shards.missing(plan)) / len(plan.shards)
        attempt.progress.report(share * done, f"screening {plan.scenarios:,} scenarios")

    shards.drop_damaged(plan)
    if kept := len(plan.shards) - len(shards.missing(plan)):
        attempt.note(f"Resuming with {kept} of {len(plan.shards)} shards done.")
    report()
    with attempt.asking_for_help(len(shards.missing(plan)) > 1):
        for _ in shards.make_unclaimed(study, plan):
            report()
    # What others have claimed. Making it again takes seconds; waiting for a lost one, forever.
    for shard in shards.missing(plan):
        shards.make(study, plan, shard)
        report()
