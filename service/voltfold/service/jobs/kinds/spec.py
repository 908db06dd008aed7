"""What every kind of job provides."""

from abc import abstractmethod

from voltfold.grid_cases.strict import Strict
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.records import Document, Use
from voltfold.service.stores import Stores


class JobSpec(Strict):
    """A request's fields, and the work that they ask for."""

    kind: str

    @abstractmethod
    def uses(self) -> tuple[Use, ...]:
        """What must not be deleted while the job is unfinished or scheduled."""

    def needs(self, stores: Stores) -> tuple[Use, ...]:
        """Its `uses`, and those that only the stores can name, such as a model's snapshots."""
        return self.uses()

    @abstractmethod
    def check(self, stores: Stores) -> None:
        """Raises `InputError` if the job cannot work. Runs while the client waits."""

    @abstractmethod
    def run(self, stores: Stores, attempt: Attempt) -> Document:
        """Gives the job's result. Runs in a process of its own, and again after a crash.

        Call `attempt.commit()` before writing anything outside the job's checkpoints, and make
        that write one that a later attempt can find, or safely repeat.
        """

    def assist(self, stores: Stores, attempt: Attempt) -> None:
        """Does a share of the work on another worker, if `run` asks for help.

        It may be cut off at any time, or never be called: `run` must not wait for it.
        """

    def as_given(self) -> Document:
        """Without the defaults, so that a schedule follows those of the running release."""
        return self.model_dump(mode="json", exclude_unset=True)
