"""PSS/E's REGCA1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import (
    LIMIT_APPROACH_S,
    NO_LIMIT,
    held_within,
    lag,
    ramp,
    rate_limit,
)
from voltfold.grid_cases.devices.expressions import Number, clip, maximum, minimum, where
from voltfold.grid_cases.devices.inverters.grid_following import GridFollowingInverter
from voltfold.grid_cases.devices.model import (
    UNUSED,
    Bound,
    Flag,
    Gain,
    OptionalGain,
    OptionalTimeConstant,
    Rates,
    Signals,
    Signed,
    States,
    TimeConstant,
)

# Above its breakpoint the low-voltage power logic sets no limit. It opens this steeply, as a jump
# would make the limit chatter.
OPENING_SLOPE = 50.0
LEAST_ACTIVE_SHARE = 1e-3  # keeps a start at a very low voltage finite


class Regca1(GridFollowingInverter):
    """WECC's generic converter REGC_A, of a solar, wind or battery plant."""

    type: Literal["regca1"] = "regca1"
    low_voltage_logic: Flag = 0
    """1 limits the active current by a line from `logic_zero_pu` to `logic_break_pu`."""
    converter_s: TimeConstant = 0.02
    recovery_pu_per_s: Bound = 10.0
    """How fast the active current may rise."""
    logic_break_pu: Signed = 0.9
    logic_zero_pu: Signed = 0.4
    logic_current_pu: Gain = 1.22
    logic_filter_s: OptionalTimeConstant = 0.02
    overvoltage_pu: Bound = 1.2
    overvoltage_gain: OptionalGain = 0.7
    """Above `overvoltage_pu`, this takes reactive current off."""
    reactive_min_pu: Bound = -1.3
    full_active_pu: Signed = 0.8
    """Below this voltage the active current falls, to nothing at `no_active_pu`."""
    no_active_pu: Signed = 0.4
    reactive_rise_pu_per_s: Bound = 999.0
    """It applies if the unit starts out supplying reactive power, and the next if absorbing."""
    reactive_fall_pu_per_s: Bound = -999.0

    states: ClassVar[dict[str, float]] = GridFollowingInverter.states | {
        "active": 1.0,
        "reactive": 1.0,
        "filtered_voltage": 2.0,
    }
    record: ClassVar[dict[str, str]] = {
        "Lvplsw": "low_voltage_logic",
        "Tg": "converter_s",
        "Rrpwr": "recovery_pu_per_s",
        "Brkpt": "logic_break_pu",
        "Zerox": "logic_zero_pu",
        "Lvpl1": "logic_current_pu",
        "Volim": "overvoltage_pu",
        "Lvpnt1": "full_active_pu",
        "Lvpnt0": "no_active_pu",
        "Iolim": "reactive_min_pu",
        "Tfltr": "logic_filter_s",
        "Khv": "overvoltage_gain",
        "Iqrmax": "reactive_rise_pu_per_s",
        "Iqrmin": "reactive_fall_pu_per_s",
        "Accel": UNUSED,
    }

    def initialise(self, unit: Signals) -> States:
        x = States(filtered_voltage=unit.voltage.magnitude)
        vars(x).update(self.locked(x, unit.voltage, unit.current))
        unit.active_command, unit.reactive_command = x.active, x.reactive
        if self.low_voltage_logic:
            limit = self._logic_limit(x.voltage)
            x.leeway = unit.limits("active current", x.active, -NO_LIMIT, limit)[1] - limit
        reactive = x.reactive - self._clamp(x.voltage)
        x.reactive_min = unit.limits("reactive current", reactive, self.reactive_min_pu, NO_LIMIT)[
            0
        ]
        recovery = rate_limit(self.recovery_pu_per_s)
        x.active_rise = where(-x.active, NO_LIMIT, recovery)
        x.active_fall = where(-x.active, -recovery, -NO_LIMIT)  # a battery that charges
        x.reactive_rise = where(x.reactive, rate_limit(self.reactive_rise_pu_per_s), NO_LIMIT)
        x.reactive_fall = -where(-x.reactive, rate_limit(self.reactive_fall_pu_per_s), NO_LIMIT)
        return x

    def injected(self, x: States) -> tuple[Number, Number]:
        active = x.active
        if self.low_voltage_logic:
            active = minimum(active, self._logic_limit(self._logic_voltage(x)) + x.leeway)
        reactive = maximum(x.reactive - self._clamp(x.voltage), x.reactive_min)
        return active * self._active_share(x.voltage), reactive

    def injecting(self, x: States, voltage: Number, active: Number, reactive: Number) -> Rates:
        return {
            "active": active / maximum(self._active_share(voltage), LEAST_ACTIVE_SHARE),
            "reactive": reactive + self._clamp(voltage),
            "filtered_voltage": voltage,
        }

    def rates(self, x: States, unit: Signals) -> Rates:
        active = lag(x.active, unit.active_command, self.converter_s)[1]
        active = clip(active, x.active_fall, x.active_rise)
        filtering = lag(x.filtered_voltage, unit.voltage.magnitude, self.logic_filter_s)[1]
        if self.low_voltage_logic:
            # The state lags its limit, which falls fast in a fault. So it aims ahead by as much.
            ahead = self._logic_voltage(x) + filtering * LIMIT_APPROACH_S
            active = held_within(x.active, active, -NO_LIMIT, self._logic_limit(ahead) + x.leeway)
        reactive = lag(x.reactive, unit.reactive_command, self.converter_s)[1]
        return self.tracking(x, unit) | {
            "active": active,
            "reactive": clip(reactive, x.reactive_fall, x.reactive_rise),
            "filtered_voltage": filtering,
        }

    def _active_share(self, voltage: Number) -> Number:
        return ramp(voltage, self.no_active_pu, self.full_active_pu)

    def _clamp(self, voltage: Number) -> Number:
        return self.overvoltage_gain * maximum(voltage - self.overvoltage_pu, 0.0)

    def _logic_voltage(self, x: States) -> Number:
        return lag(x.filtered_voltage, x.voltage, self.logic_filter_s)[0]

    def _logic_limit(self, voltage: Number) -> Number:
        line = self.logic_current_pu * ramp(voltage, self.logic_zero_pu, self.logic_break_pu)
        return line + OPENING_SLOPE * maximum(voltage - self.logic_break_pu, 0.0)
