"""What WECC's generic electrical controls REEC_A and REEC_B share."""

from typing import Annotated, ClassVar

from pydantic import Field

from voltfold.grid_cases.devices.blocks import (
    NO_LIMIT,
    deadband,
    lag,
    limited_lag,
    limited_pi,
    past,
    rate_limit,
)
from voltfold.grid_cases.devices.expressions import (
    Number,
    absolute,
    clip,
    maximum,
    minimum,
    sqrt,
    where,
)
from voltfold.grid_cases.devices.model import (
    Bound,
    DeviceModel,
    Flag,
    OptionalGain,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
)

LOWEST_DIVISOR_PU = 0.01
SPARE_CURRENT_PU = 1e-3  # at the start. At the limit itself, the square root's slope is infinite.


class ElectricalControl(DeviceModel):
    """Turns the orders of power into commands of current, within the converter's rating."""

    power_factor_control: Flag = 0
    """1 holds the starting power factor, in place of the reactive order."""
    voltage_loop: Flag = 0
    """0 divides the reactive order by the voltage. With 1 a PI controller holds the voltage."""
    reactive_loop: Flag = 1
    """With `voltage_loop`: 1 sets that voltage by a PI controller of the reactive power, and 0
    takes the order for it."""
    active_priority: Flag = 0
    """At the current limit, 0 serves the reactive current first and 1 the active current."""
    dip_pu: Bound = 0.9
    """Below this voltage and above the next, the controllers freeze."""
    swell_pu: Bound = 1.1
    voltage_filter_s: OptionalTimeConstant = 0.02
    deadband_low_pu: Bound = -0.1
    deadband_high_pu: Bound = 0.1
    injection_gain: OptionalGain = 2.0
    """Of the reactive current that is added for a voltage error beyond the deadband."""
    injection_max_pu: Bound = 1.1
    injection_min_pu: Bound = -1.1
    voltage_reference_pu: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Of that error. 0 is the starting voltage."""
    power_filter_s: OptionalTimeConstant = 0.02
    reactive_max_pu: Bound = 0.44
    reactive_min_pu: Bound = -0.44
    voltage_max_pu: Bound = 1.1
    voltage_min_pu: Bound = 0.9
    reactive_gain: OptionalGain = 0.0
    reactive_integral_per_s: OptionalGain = 0.1
    voltage_gain: OptionalGain = 1.0
    voltage_integral_per_s: OptionalGain = 10.0
    reactive_lag_s: OptionalTimeConstant = 0.02
    power_rise_pu_per_s: Bound = 99.0
    power_fall_pu_per_s: Bound = -99.0
    power_max_pu: Bound = 1.0
    power_min_pu: Bound = 0.0
    current_max_pu: Annotated[float, Field(ge=0, le=1e12)] = 1.1
    power_lag_s: OptionalTimeConstant = 0.02

    states: ClassVar[dict[str, float]] = {
        "sensed_voltage": 2.0,
        "sensed_power": 2.0,
        "reactive_integral": 0.5,
        "voltage_integral": 1.0,
        "reactive_current": 2.0,
        "power_order": 1.0,
    }

    def initialise(self, unit: Signals) -> States:
        voltage, power = unit.voltage.magnitude, unit.power
        active, reactive = unit.active_command, unit.reactive_command
        x = States(sensed_voltage=voltage, sensed_power=power.real, power_order=active * voltage)
        x.reference = where(self.voltage_reference_pu, self.voltage_reference_pu, voltage)
        controlled = reactive - self._starting_injection(x, unit)
        x.reactive_current = x.voltage_integral = controlled
        x.reactive_integral, unit.reactive_order = voltage, controlled * voltage
        if self.voltage_loop:
            bounds = self.voltage_min_pu, self.voltage_max_pu
            x.voltage_limits = unit.limits("voltage", voltage, *bounds)
            unit.reactive_order = voltage - self._voltage_bias
        if self.voltage_loop and self.reactive_loop:
            bounds = self.reactive_min_pu, self.reactive_max_pu
            x.reactive_limits = unit.limits("reactive power", power.imag, *bounds)
            unit.reactive_order = power.imag
        x.reactive_per_active = where(power.real * power.real - 1e-8, power.imag / power.real, 0.0)
        bounds = self.power_min_pu, self.power_max_pu
        x.power_limits = unit.limits("power order", x.power_order, *bounds)
        unit.active_order = x.power_order
        current = sqrt(active * active + reactive * reactive)
        unit.limits("current", current, 0.0, self.current_max_pu)
        x.current_max = maximum(self.current_max_pu, current + SPARE_CURRENT_PU)
        x.active_min = where(-active, -NO_LIMIT, 0.0)  # only a unit that starts so may charge
        # The limits of the voltage's PI controller give way to what offsets a starting injection.
        x.integral_room = where(
            absolute(controlled) - absolute(reactive), absolute(controlled), 0.0
        )
        return x

    def commanded(self, x: States, unit: Signals, injection: Number) -> Rates:
        """Sets the commands."""
        sensed, sensing = self._sensed(x, unit)
        rate_limits = rate_limit(self.power_fall_pu_per_s), rate_limit(self.power_rise_pu_per_s)
        low, high = x.power_limits
        order, ordering = limited_lag(
            x.power_order, unit.active_order, self.power_lag_s, low, high, *rate_limits
        )

        def active_beside(reactive: Number) -> Number:
            most = self._held(x, unit, self.active_limit(x, unit, reactive))
            demand = order / maximum(sensed, LOWEST_DIVISOR_PU)
            return clip(demand, maximum(x.active_min, -most), most)

        most = self._own_limit("reactive", x, unit)
        if self.active_priority:
            most = minimum(most, _remainder(x.current_max, active_beside(0.0)))
        controlled, rates = self._reactive_control(x, unit, most)
        unit.reactive_command = clip(controlled + injection, -most, most)
        unit.active_command = active_beside(unit.reactive_command)
        rates["power_order"], running = ordering, 1.0 - self._in_dip(unit)
        return {name: rate * running for name, rate in rates.items()} | {
            "sensed_voltage": sensing,
            "sensed_power": lag(x.sensed_power, unit.power.real, self.power_filter_s)[1],
        }

    def active_limit(self, x: States, unit: Signals, reactive: Number) -> Number:
        own = self._own_limit("active", x, unit)
        return own if self.active_priority else minimum(own, _remainder(x.current_max, reactive))

    def _reactive_control(self, x: States, unit: Signals, most: Number) -> tuple[Number, Rates]:
        order, sensed = unit.reactive_order, self._sensed(x, unit)[0]
        if self.power_factor_control:
            power = lag(x.sensed_power, unit.power.real, self.power_filter_s)[0]
            change = (power - unit.start.power.real) * x.reactive_per_active
            order = unit.start.reactive_order + change
        if not self.voltage_loop:
            demand = order / maximum(sensed, LOWEST_DIVISOR_PU)
            current, rate = lag(x.reactive_current, demand, self.reactive_lag_s)
            return current, {"reactive_current": rate}
        rates: Rates = {}
        wanted = clip(order + self._voltage_bias, *x.voltage_limits)
        if self.reactive_loop:
            error = clip(order, *x.reactive_limits) - unit.power.imag
            gains = self.reactive_gain, self.reactive_integral_per_s
            wanted, rates["reactive_integral"] = limited_pi(
                x.reactive_integral, error, *gains, *x.voltage_limits
            )
        gains, most = (
            (self.voltage_gain, self.voltage_integral_per_s),
            maximum(most, x.integral_room),
        )
        current, rates["voltage_integral"] = limited_pi(
            x.voltage_integral, wanted - sensed, *gains, -most, most
        )
        return current, rates

    def _sensed(self, x: States, unit: Signals) -> tuple[Number, Number]:
        return lag(x.sensed_voltage, unit.voltage.magnitude, self.voltage_filter_s)

    def _in_dip(self, unit: Signals) -> Number:
        """From 0 to 1."""
        voltage = unit.voltage.magnitude
        return maximum(past(self.dip_pu - voltage), past(voltage - self.swell_pu))

    def _injection(self, x: States, unit: Signals) -> Number:
        error = x.reference - self._sensed(x, unit)[0]
        demand = self.injection_gain * deadband(error, self.deadband_low_pu, self.deadband_high_pu)
        return clip(demand, self.injection_min_pu, self.injection_max_pu)

    def _starting_injection(self, x: States, unit: Signals) -> Number:
        return self._injection(x, unit)

    def _own_limit(self, name: str, x: States, unit: Signals) -> Number:
        """Of the `active` or the `reactive` current, whatever the other takes."""
        limit: Number = x.current_max
        return limit

    def _held(self, x: States, unit: Signals, limit: Number) -> Number:
        """The active current's limit, as a recent dip leaves it."""
        return limit

    @property
    def _voltage_bias(self) -> Number:
        return 0.0


def _remainder(total: Number, part: Number) -> Number:
    return sqrt(maximum(total * total - part * part, 0.0))
