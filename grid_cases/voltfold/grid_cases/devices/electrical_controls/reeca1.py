"""PSS/E's REECA1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import LIMIT_APPROACH_S, NO_LIMIT, ramp
from voltfold.grid_cases.devices.electrical_controls.reec import ElectricalControl
from voltfold.grid_cases.devices.expressions import (
    Number,
    absolute,
    clip,
    is_zero,
    maximum,
    minimum,
    where,
)
from voltfold.grid_cases.devices.model import (
    REMOTE_BUS,
    UNUSED,
    OptionalBound,
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
)

POINTS = range(1, 5)
WINDING_S = 0.005  # how fast a dip winds up a timer


class Reeca1(ElectricalControl):
    """WECC's REEC_A. It injects reactive current only in a dip and for a while after it, and its
    current limits fall with the voltage. With no drive train the speed is 1, so PFLAG is idle."""

    type: Literal["reeca1"] = "reeca1"
    injection_hold_s: OptionalSigned = 0.0
    """For so long after a dip it injects `held_injection_pu`; if negative, as in the dip."""
    held_injection_pu: OptionalSigned = 0.0
    active_hold_s: OptionalTimeConstant = 0.0
    """For so long after a dip, the active current keeps the limit that it had."""
    voltage_bias_pu: OptionalSigned = 0.0
    """It is added to an order that is taken for a voltage."""
    reactive_voltage_1_pu: OptionalSigned = 0.0
    """The reactive current's limit goes through up to four points, of rising voltage."""
    reactive_limit_1_pu: OptionalBound = 0.0
    reactive_voltage_2_pu: OptionalSigned = 0.0
    reactive_limit_2_pu: OptionalBound = 0.0
    reactive_voltage_3_pu: OptionalSigned = 0.0
    reactive_limit_3_pu: OptionalBound = 0.0
    reactive_voltage_4_pu: OptionalSigned = 0.0
    reactive_limit_4_pu: OptionalBound = 0.0
    active_voltage_1_pu: OptionalSigned = 0.0
    """So does the active current's."""
    active_limit_1_pu: OptionalBound = 0.0
    active_voltage_2_pu: OptionalSigned = 0.0
    active_limit_2_pu: OptionalBound = 0.0
    active_voltage_3_pu: OptionalSigned = 0.0
    active_limit_3_pu: OptionalBound = 0.0
    active_voltage_4_pu: OptionalSigned = 0.0
    active_limit_4_pu: OptionalBound = 0.0

    states: ClassVar[dict[str, float]] = ElectricalControl.states | {
        "injection_timer": 2.0,
        "active_timer": 2.0,
        "held_limit": 10.0,
    }
    record: ClassVar[dict[str, str]] = {
        "BUSR": REMOTE_BUS,
        "PFFLAG": "power_factor_control",
        "VFLAG": "reactive_loop",
        "QFLAG": "voltage_loop",
        "PFLAG": UNUSED,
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
        "Iqfrz": "held_injection_pu",
        "Thld": "injection_hold_s",
        "Thld2": "active_hold_s",
        "Tp": "power_filter_s",
        "QMax": "reactive_max_pu",
        "QMin": "reactive_min_pu",
        "VMAX": "voltage_max_pu",
        "VMIN": "voltage_min_pu",
        "Kqp": "reactive_gain",
        "Kqi": "reactive_integral_per_s",
        "Kvp": "voltage_gain",
        "Kvi": "voltage_integral_per_s",
        "Vbias": "voltage_bias_pu",
        "Tiq": "reactive_lag_s",
        "dPmax": "power_rise_pu_per_s",
        "dPmin": "power_fall_pu_per_s",
        "PMAX": "power_max_pu",
        "PMIN": "power_min_pu",
        "Imax": "current_max_pu",
        "Tpord": "power_lag_s",
        **{
            f"{letter}{axis}{k}": f"{current}_{quantity}_{k}_pu"
            for axis, current in (("q", "reactive"), ("p", "active"))
            for k in POINTS
            for letter, quantity in (("V", "voltage"), ("I", "limit"))
        },
    }

    def initialise(self, unit: Signals) -> States:
        x, dip = super().initialise(unit), self._in_dip(unit)
        x.leeway = {}
        for name, command in (("active", unit.active_command), ("reactive", unit.reactive_command)):
            limit = self._curve(name, unit.voltage.magnitude)
            low, high = unit.limits(f"{name} current", command, -limit, limit)
            x.leeway[name] = maximum(high, -low) - limit
        x.injection_timer = where(dip, absolute(self.injection_hold_s), 0.0)
        x.active_timer = where(dip, self.active_hold_s, 0.0)
        x.held_limit = self.active_limit(x, unit, unit.reactive_command)
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        dip, hold_s = self._in_dip(unit), absolute(self.injection_hold_s)
        holding, counting = _timer(x.injection_timer, dip, hold_s)
        rates = self.commanded(x, unit, self._switched_injection(x, unit, holding))
        rates["injection_timer"] = counting
        if not is_zero(self.active_hold_s):
            holding, rates["active_timer"] = _timer(x.active_timer, dip, self.active_hold_s)
            offset = self.active_limit(x, unit, unit.reactive_command) - x.held_limit
            rates["held_limit"] = (1.0 - holding) * offset / LIMIT_APPROACH_S
        return rates

    def _starting_injection(self, x: States, unit: Signals) -> Number:
        dip = self._in_dip(unit)
        left_s = where(dip, absolute(self.injection_hold_s), 0.0)
        return self._switched_injection(x, unit, _timer(left_s, dip, left_s)[0])

    def _switched_injection(self, x: States, unit: Signals, holding: Number) -> Number:
        injection = self._injection(x, unit)
        if is_zero(self.injection_hold_s):
            return self._in_dip(unit) * injection
        after = where(self.injection_hold_s, self.held_injection_pu, injection)
        return self._in_dip(unit) * injection + holding * after

    def _own_limit(self, name: str, x: States, unit: Signals) -> Number:
        limit = self._curve(name, self._sensed(x, unit)[0]) + x.leeway[name]
        return minimum(x.current_max, limit)

    def _held(self, x: States, unit: Signals, limit: Number) -> Number:
        if is_zero(self.active_hold_s):
            return limit
        holding = _timer(x.active_timer, self._in_dip(unit), self.active_hold_s)[0]
        held: Number = x.held_limit
        return limit + holding * (held - limit)

    def _curve(self, name: str, voltage: Number) -> Number:
        """It is flat beyond its points. One whose voltage does not rise is left out."""
        points = [
            (getattr(self, f"{name}_voltage_{k}_pu"), getattr(self, f"{name}_limit_{k}_pu"))
            for k in POINTS
        ]
        if all(is_zero(limit) for _, limit in points):
            return NO_LIMIT
        (start, level), *later = points
        curve: Number = level
        for end, limit in (point for point in later if not is_zero(point[0])):
            rise = where(end - start, limit - level, 0.0)
            curve += rise * ramp(voltage, start, end)
            start, level = maximum(start, end), level + rise
        return curve

    @property
    def _voltage_bias(self) -> Number:
        return self.voltage_bias_pu


def _timer(left_s: Number, dip: Number, length_s: Number) -> tuple[Number, Number]:
    """From 0 to 1, whether a dip has ended less than `length_s` ago; and the rate of `left_s`."""
    running = clip(left_s / LIMIT_APPROACH_S, -1.0, 1.0)
    return (1.0 - dip) * running, where(dip, dip * (length_s - left_s) / WINDING_S, -running)
