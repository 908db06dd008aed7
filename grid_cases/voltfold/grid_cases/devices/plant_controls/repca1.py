"""PSS/E's REPCA1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import deadband, lag, lead_lag, limited_pi, past
from voltfold.grid_cases.devices.expressions import (
    Number,
    Phasor,
    absolute,
    clip,
    maximum,
    minimum,
    where,
)
from voltfold.grid_cases.devices.model import (
    REMOTE_BUS,
    UNUSED,
    Bound,
    DeviceModel,
    Flag,
    OptionalGain,
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
)


class Repca1(DeviceModel):
    """WECC's generic plant controller REPC_A: of the voltage or the reactive power, and of the
    active power with a droop on the frequency."""

    type: Literal["repca1"] = "repca1"
    voltage_control: Flag = 1
    """1 holds the voltage, and 0 the reactive power."""
    line_drop_compensation: Flag = 0
    """That voltage is behind `line_r_pu` and `line_x_pu` with 1, and has a droop with 0."""
    frequency_control: Flag = 0
    """0 leaves the order of active power as it starts."""
    filter_s: OptionalTimeConstant = 0.02
    gain: OptionalGain = 1.0
    integral_per_s: OptionalGain = 2.0
    lead_s: OptionalTimeConstant = 0.0
    lag_s: OptionalTimeConstant = 0.1
    freeze_pu: Bound = 0.7
    """Below this voltage, the integral is frozen."""
    line_r_pu: OptionalSigned = 0.0
    line_x_pu: OptionalSigned = 0.0
    reactive_droop_pu: OptionalSigned = 0.04
    error_max_pu: Bound = 0.1
    error_min_pu: Bound = -0.1
    deadband_low_pu: Bound = 0.0
    deadband_high_pu: Bound = 0.0
    reactive_max_pu: Bound = 0.44
    reactive_min_pu: Bound = -0.44
    power_gain: OptionalGain = 0.1
    power_integral_per_s: OptionalGain = 0.5
    power_filter_s: OptionalTimeConstant = 0.05
    frequency_deadband_low_pu: Bound = -0.0006
    frequency_deadband_high_pu: Bound = 0.0006
    power_error_max_pu: Bound = 99.0
    power_error_min_pu: Bound = -99.0
    power_max_pu: Bound = 1.0
    power_min_pu: Bound = 0.0
    power_lag_s: OptionalTimeConstant = 0.1
    overfrequency_gain: OptionalSigned = 20.0
    """This and the next are reciprocals of droops. Their signs are ignored."""
    underfrequency_gain: OptionalSigned = 0.0

    states: ClassVar[dict[str, float]] = {
        "sensed": 1.0,
        "integral": 1.0,
        "shaped": 1.0,
        "sensed_power": 1.0,
        "power_integral": 1.0,
        "power_order": 1.0,
    }
    record: ClassVar[dict[str, str]] = {
        "BUSR": REMOTE_BUS,
        "FROM": REMOTE_BUS,
        "TO": UNUSED,
        "CKT": UNUSED,
        "VCFlag": "line_drop_compensation",
        "RefFlag": "voltage_control",
        "Fflag": "frequency_control",
        "Tfltr": "filter_s",
        "Kp": "gain",
        "Ki": "integral_per_s",
        "Tft": "lead_s",
        "Tfv": "lag_s",
        "Vfrz": "freeze_pu",
        "Rc": "line_r_pu",
        "Xc": "line_x_pu",
        "Kc": "reactive_droop_pu",
        "emax": "error_max_pu",
        "emin": "error_min_pu",
        "dbd1": "deadband_low_pu",
        "dbd2": "deadband_high_pu",
        "Qmax": "reactive_max_pu",
        "Qmin": "reactive_min_pu",
        "Kpg": "power_gain",
        "Kig": "power_integral_per_s",
        "Tp": "power_filter_s",
        "fdbd1": "frequency_deadband_low_pu",
        "fdbd2": "frequency_deadband_high_pu",
        "femax": "power_error_max_pu",
        "femin": "power_error_min_pu",
        "Pmax": "power_max_pu",
        "Pmin": "power_min_pu",
        "Tg": "power_lag_s",
        "Ddn": "overfrequency_gain",
        "Dup": "underfrequency_gain",
    }

    def initialise(self, unit: Signals) -> States:
        reactive, active = unit.reactive_order, unit.active_order
        x = States(sensed=self._regulated(unit), integral=reactive, shaped=reactive)
        bounds = self.reactive_min_pu, self.reactive_max_pu
        x.reactive_limits = unit.limits("reactive order", reactive, *bounds)
        x.sensed_power, x.power_integral, x.power_order = unit.power.real, active, active
        if self.frequency_control:
            x.power_limits = unit.limits(
                "power order", active, self.power_min_pu, self.power_max_pu
            )
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        sensed, sensing = lag(x.sensed, self._regulated(unit), self.filter_s)
        error = self._regulated(unit.start) - sensed
        error = deadband(error, self.deadband_low_pu, self.deadband_high_pu)
        error = _within(error, self.error_min_pu, self.error_max_pu)
        gains = self.gain, self.integral_per_s
        output, integrating = limited_pi(x.integral, error, *gains, *x.reactive_limits)
        integrating *= 1.0 - past(self.freeze_pu - unit.voltage.magnitude)
        unit.reactive_order, shaping = lead_lag(x.shaped, output, self.lead_s, self.lag_s)
        rates = {"sensed": sensing, "integral": integrating, "shaped": shaping}
        return rates | self._power_control(x, unit) if self.frequency_control else rates

    def _power_control(self, x: States, unit: Signals) -> Rates:
        sensed, sensing = lag(x.sensed_power, unit.power.real, self.power_filter_s)
        band = self.frequency_deadband_low_pu, self.frequency_deadband_high_pu
        shortfall = deadband(-unit.bus_speed_pu, *band)
        gain = where(shortfall, self.underfrequency_gain, self.overfrequency_gain)
        droop = absolute(gain) * shortfall
        error = unit.start.power.real + unit.setpoint_step + droop - sensed
        error = _within(error, self.power_error_min_pu, self.power_error_max_pu)
        gains = self.power_gain, self.power_integral_per_s
        output, integrating = limited_pi(x.power_integral, error, *gains, *x.power_limits)
        unit.active_order, ordering = lag(x.power_order, output, self.power_lag_s)
        return {"sensed_power": sensing, "power_integral": integrating, "power_order": ordering}

    def _regulated(self, unit: Signals) -> Number:
        if not self.voltage_control:
            return unit.power.imag
        if self.line_drop_compensation:
            drop = unit.current * Phasor(-self.line_r_pu, -self.line_x_pu)
            return (unit.voltage + drop).magnitude
        return unit.voltage.magnitude + self.reactive_droop_pu * unit.power.imag


def _within(error: Number, low: Number, high: Number) -> Number:
    """The limits give way to an error of 0."""
    return clip(error, minimum(low, 0.0), maximum(high, 0.0))
