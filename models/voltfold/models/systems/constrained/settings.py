"""The fields of a `train` job that every constrained system has."""

from typing import Annotated

from pydantic import Field

from voltfold.grid_cases.strict import Strict
from voltfold.models.ode.neural import Method, MethodName

Epochs = Annotated[int, Field(ge=1, le=100_000)]
Runs = Annotated[int, Field(ge=2, le=5000)]
Width = Annotated[int, Field(ge=4, le=4096)]
Depth = Annotated[int, Field(ge=1, le=16)]


class ConstrainedSettings(Strict):
    """A plugin's subclass adds the system's own constants, and may change these defaults."""

    method: MethodName = "pnde"
    gamma: Annotated[float, Field(gt=0, le=1000)] = 10.0
    """How fast an SNDE pulls the state back to the constraints, in 1/s."""
    epochs: Epochs = 50
    """Passes over the runs' rates. A tenth as many passes over short segments follow."""
    runs: Runs = 100
    """Simulated training runs."""
    width: Width = 64
    depth: Depth = 2
    """Hidden layers."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @property
    def chosen_method(self) -> Method:
        return Method(self.method, self.gamma if self.method == "snde" else 0.0)
