"""The `study` job: many scenarios on one model or grid, each with a verdict."""

from typing import Literal

from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Document, Use
from voltfold.service.stores import Stores
from voltfold.service.studies.checks import check_study
from voltfold.service.studies.results import Results, rank
from voltfold.service.studies.shards import ShardPlan, Shards
from voltfold.service.studies.study import Study, StudySettings

SCREENING_SHARE = 0.99


class StudyJob(StudySettings, JobSpec):
    kind: Literal["study"]

    def uses(self) -> tuple[Use, ...]:
        if self.model is None:
            return (Use(kind="grid", name=self.grid or ""),)
        return (Use(kind="model", name=self.model),)

    def check(self, stores: Stores) -> None:
        check_study(Study.of(self, stores))

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        results = Results(attempt.folder)
        if not results.folder.exists():  # or an earlier attempt got that far
            shards = Shards(attempt)
            plan = shards.plan()
            study = Study.of(self, stores, plan.model if plan else None)
            if plan is None:
                check_study(study)  # the alias may have moved since the job was submitted
                plan = shards.start_over(ShardPlan.of(study))
            _screen(study, plan, shards, attempt)
            attempt.commit()
            rank(shards.folder, study, plan)
            shards.folder.rename(results.folder)
        return results.summary().model_dump(mode="json", exclude={"format_version"})

    def assist(self, stores: Stores, attempt: Attempt) -> None:
        shards = Shards(attempt)
        if plan := shards.plan():
            for _ in shards.make_unclaimed(Study.of(self, stores, plan.model), plan):
                pass


def _screen(study: Study, plan: ShardPlan, shards: Shards, attempt: Attempt) -> None:
    def report() -> None:
        done = 1 - len(shards.missing(plan)) / len(plan.shards)
        attempt.progress.report(SCREENING_SHARE * done, f"screening {plan.scenarios:,} scenarios")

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
