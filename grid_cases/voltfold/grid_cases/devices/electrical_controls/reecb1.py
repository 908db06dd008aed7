"""PSS/E's REECB1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.electrical_controls.reec import ElectricalControl
from voltfold.grid_cases.devices.model import REMOTE_BUS, Rates, Signals, States


class Reecb1(ElectricalControl):
    """WECC's REEC_B, of a solar plant. Its injection of reactive current acts at any voltage."""

    type: Literal["reecb1"] = "reecb1"

    record: ClassVar[dict[str, str]] = {
        "BUSR": REMOTE_BUS,
        "PFFLAG": "power_factor_control",
        "VFLAG": "reactive_loop",
        "QFLAG": "voltage_loop",
        "PQFLAG": "active_priority",
        "Vdip": "dip_pu",
        "Vup": "swell_pu",
        "Trv": "voltage_filter_s",
        "dbd1": "deadband_low_pu",
        "dbd2": "deadband_high_pu",
        "Kqv": "injection_gain",
        "Iqh1": "injection_max_pu",
        "Iql1": "injection_min_pu",
        "Vref0": "voltage_reference_pu",
        "Tp": "power_filter_s",
        "QMax": "reactive_max_pu",
        "QMin": "reactive_min_pu",
        "VMAX": "voltage_max_pu",
        "VMIN": "voltage_min_pu",
        "Kqp": "reactive_gain",
        "Kqi": "reactive_integral_per_s",
        "Kvp": "voltage_gain",
        "Kvi": "voltage_integral_per_s",
        "Tiq": "reactive_lag_s",
        "dPmax": "power_rise_pu_per_s",
        "dPmin": "power_fall_pu_per_s",
        "PMAX": "power_max_pu",
        "PMIN": "power_min_pu",
        "Imax": "current_max_pu",
        "Tpord": "power_lag_s",
    }

    def rates(self, x: States, unit: Signals) -> Rates:
        return self.commanded(x, unit, self._injection(x, unit))
