"""PSS/E's ESDC1A."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import held_above
from voltfold.grid_cases.devices.exciters.parts.dc_commutator import DC_RECORD, DcCommutatorExciter
from voltfold.grid_cases.devices.expressions import minimum
from voltfold.grid_cases.devices.model import Rates, Signals, States


class Esdc1a(DcCommutatorExciter):
    """IEEE 421.5's type DC1A. Its field voltage does not fall below 0."""

    type: Literal["esdc1a"] = "esdc1a"

    record: ClassVar[dict[str, str]] = DC_RECORD

    def rates(self, x: States, unit: Signals) -> Rates:
        rates, floor = super().rates(x, unit), minimum(unit.start.field_voltage, 0.0)
        return rates | {"field_voltage": held_above(x.field_voltage, rates["field_voltage"], floor)}
