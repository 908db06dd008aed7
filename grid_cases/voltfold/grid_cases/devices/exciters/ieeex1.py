"""PSS/E's IEEEX1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.exciters.parts.dc_commutator import DC_RECORD, DcCommutatorExciter


class Ieeex1(DcCommutatorExciter):
    """IEEE's type DC1 of 1981."""

    type: Literal["ieeex1"] = "ieeex1"

    record: ClassVar[dict[str, str]] = DC_RECORD
