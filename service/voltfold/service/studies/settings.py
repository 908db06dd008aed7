"""A study as users ask for it."""

from typing import Annotated, Literal

from pydantic import Field

from voltfold.grid_cases.limit import Limit
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.text import decoded
from voltfold.models.grid.screening.contingencies import Elements, FaultSettings
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.modes import ModeSettings
from voltfold.models.grid.screening.monte_carlo import MonteCarlo
from voltfold.models.grid.screening.redispatch import RedispatchSettings
from voltfold.models.grid.screening.transfer import Transfer
from voltfold.service.inference.array_forms import Many
from voltfold.service.inference.operating_points import AtSnapshot
from voltfold.service.inference.requests import ScenarioIn, Start
from voltfold.service.limits import AtMost

LONGEST_LIST = 2**24
Horizon = Annotated[float, Field(ge=0.01), AtMost(lambda limits: limits.study_horizon_s)]


class NamedScenario(ScenarioIn):
    name: Annotated[str, Field(max_length=200)] | None = None


class ContingencyFile(Strict):
    text: Annotated[str, Field(max_length=LONGEST_LIST)]
    """The content of a CSV file, a PSS/E .con file or a MATPOWER change table."""


def contingency_file(content: bytes) -> ContingencyFile:
    Limit(LONGEST_LIST, "bytes", "split the list").check(len(content), "contingency_list")
    return ContingencyFile(text=decoded(content))


class StudySettings(AtSnapshot):
    model: str | None = None
    """`name`, `name@3` or `name@alias`, as it stands when the job first starts."""
    grid: str | None = None
    """In place of a model: simulate this grid's stated devices, which needs no training."""
    snapshots: Annotated[Many[str], AtMost(lambda limits: limits.snapshots)] = []  # noqa: RUF012
    """In place of `snapshot`: run the study at each of these."""
    contingencies: Literal["n-1", "n-2", "faults"] | None = None
    """`faults` are on each branch, cleared by its trip. With no other scenarios, `n-1`."""
    contingency_list: ContingencyFile | None = None
    """A list of your own, in place of `n-1`. With `faults`, each clears a fault on its branch."""
    elements: Elements = "all"
    """What `n-1` and `n-2` take out."""
    fault: FaultSettings = FaultSettings()
    scenarios: Annotated[Many[NamedScenario], AtMost(lambda limits: limits.listed_scenarios)] = []  # noqa: RUF012
    """A list of your own, as in a rollout request."""
    start: Start | None = None
    """For those of `scenarios` that have none. Voltages of all buses need one."""
    monte_carlo: MonteCarlo | None = None
    """Random scenarios. With `contingencies`, each also meets one of those."""
    t_end_s: Horizon | None = None
    """By default 10, or as long as the model was validated after a disturbance, if shorter."""
    limits: Limits | None = None
    """Each replaces its default and leaves the others. `null` switches one off."""
    default_limits: bool = True
    """They are 0.8 to 1.2 pu, recovery within 2 s, 1 Hz either way, and 2 Hz/s."""
    measures: Measures = Measures()
    critical_clearing: bool = False
    """Also find how long each fault may last. This tries about 15 durations of each."""
    simulate_unsure: bool = False
    """Let the simulator judge, in its smallest steps, what is unsure or outside."""
    accept_assumed: bool = False
    """Judge as if assumed devices had been stated. Otherwise no verdict is better than unsure."""
    modes: ModeSettings | None = None
    """The least damped modes. By default, only of a small grid at one operating point."""
    transfer: Transfer | None = None
    """Also find the largest shift of generation up to which every scenario is secure."""
    redispatch: RedispatchSettings | None = None
    """For a study of one scenario: also find the shifts between two sources that help it most."""

    @property
    def named_snapshots(self) -> list[str]:
        names = self.snapshot, *self.snapshots, *(each.snapshot for each in self.scenarios)
        return [name for name in dict.fromkeys(names) if name is not None]

    @property
    def takes_contingencies(self) -> bool:
        return bool(self.contingencies or self.contingency_list) or not (
            self.scenarios or self.monte_carlo
        )
