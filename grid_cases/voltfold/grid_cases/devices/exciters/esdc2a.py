"""PSS/E's ESDC2A."""

from typing import Literal

from voltfold.grid_cases.devices.exciters.esdc1a import Esdc1a
from voltfold.grid_cases.devices.exciters.exdc2 import Exdc2


class Esdc2a(Exdc2, Esdc1a):
    """IEEE 421.5's type DC2A: a DC1A whose regulator is fed from the terminal."""

    type: Literal["esdc2a"] = "esdc2a"  # type: ignore[assignment]
