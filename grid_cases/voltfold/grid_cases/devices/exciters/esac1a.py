"""PSS/E's ESAC1A."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.exciters.exac1 import Exac1
from voltfold.grid_cases.devices.expressions import Number, clip
from voltfold.grid_cases.devices.model import Bound, Rates, Signals, States

_RENAMED = {"VRMAX": "VAMAX", "VRMIN": "VAMIN"}


class Esac1a(Exac1):
    """IEEE 421.5's type AC1A: an AC1 with a second limit, VR, after the amplifier's, VA."""

    type: Literal["esac1a"] = "esac1a"  # type: ignore[assignment]
    drive_min_pu: Bound = -6.0
    drive_max_pu: Bound = 6.0

    record: ClassVar[dict[str, str]] = {
        **{_RENAMED.get(name, name): parameter for name, parameter in Exac1.record.items()},
        "VRMAX": "drive_max_pu",
        "VRMIN": "drive_min_pu",
    }

    def initialise(self, unit: Signals) -> States:
        x = super().initialise(unit)
        x.drive_range = unit.limits("VR", x.amplifier, self.drive_min_pu, self.drive_max_pu)
        return x

    def regulate(self, x: States, unit: Signals, fed_back: Number) -> tuple[Number, Rates]:
        output, rates = super().regulate(x, unit, fed_back)
        return clip(output, *x.drive_range), rates

    def _output_range(self, unit: Signals, output: Number) -> tuple[Number, Number]:
        return unit.limits("VA", output, self.output_min_pu, self.output_max_pu)
