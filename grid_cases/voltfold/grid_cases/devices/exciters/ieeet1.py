"""PSS/E's IEEET1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.exciters.parts.dc_commutator import DC_RECORD, DcCommutatorExciter


class Ieeet1(DcCommutatorExciter):
    """IEEE's type 1 of 1968: a DC exciter with no lead-lag."""

    type: Literal["ieeet1"] = "ieeet1"

    record: ClassVar[dict[str, str]] = {
        name: parameter for name, parameter in DC_RECORD.items() if name not in ("TB", "TC")
    }
