"""PSS/E's GENROU."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.machines.round_rotor import RoundRotor
from voltfold.grid_cases.devices.machines.wound_rotor import StandardWoundRotor


class Genrou(StandardWoundRotor, RoundRotor):
    """A round-rotor machine with quadratic saturation."""

    type: Literal["genrou"] = "genrou"

    record: ClassVar[dict[str, str]] = {
        "T'do": "td_transient_s",
        "T''do": "td_subtransient_s",
        "T'qo": "tq_transient_s",
        "T''qo": "tq_subtransient_s",
        "H": "inertia_s",
        "D": "damping_pu",
        "Xd": "xd_pu",
        "Xq": "xq_pu",
        "X'd": "xd_transient_pu",
        "X'q": "xq_transient_pu",
        "X''d": "x_subtransient_pu",
        "Xl": "x_leakage_pu",
        "S(1.0)": "saturation_at_1_0",
        "S(1.2)": "saturation_at_1_2",
    }
