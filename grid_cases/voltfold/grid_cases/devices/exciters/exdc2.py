"""PSS/E's EXDC2."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.exciters.parts.dc_commutator import DC_RECORD, DcCommutatorExciter
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.model import Signals


class Exdc2(DcCommutatorExciter):
    """IEEE's type DC2 of 1981: a DC1 whose regulator is fed from the terminal."""

    type: Literal["exdc2"] = "exdc2"

    record: ClassVar[dict[str, str]] = DC_RECORD

    def _supply(self, unit: Signals) -> Number:
        return unit.voltage.magnitude
