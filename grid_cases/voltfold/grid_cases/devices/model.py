"""What a device model provides, and the signals through which the models of a unit are joined."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Annotated, ClassVar, NamedTuple

from pydantic import Field

from voltfold.grid_cases.devices.expressions import Number, Phasor, maximum, minimum
from voltfold.grid_cases.strict import Strict

# Marks a parameter whose value 0 takes a part out of the equations. No scenario can put it back.
OPTIONAL = object()
# Marks a part of the impedance. That is in the network's equations, so no scenario can change it.
IMPEDANCE = object()
# Marks a flag or a mode. It keeps its value while the model is traced, so `if` may read it.
SWITCH = object()
TIME_CONSTANT = object()
SHORTEST_S, LONGEST_S = 1e-3, 1e4  # no step can be longer than about three of the shortest lag

Reactance = Annotated[float, Field(ge=0, le=10), IMPEDANCE]
TimeConstant = Annotated[float, Field(ge=SHORTEST_S, le=LONGEST_S), TIME_CONSTANT]
OptionalTimeConstant = Annotated[float, Field(ge=0, le=LONGEST_S), TIME_CONSTANT, OPTIONAL]
Gain = Annotated[float, Field(ge=0, le=1e4)]
OptionalGain = Annotated[Gain, OPTIONAL]
Signed = Annotated[float, Field(ge=-1e4, le=1e4)]
OptionalSigned = Annotated[Signed, OPTIONAL]
SpeedShare = Annotated[float, Field(ge=-1, le=2), OPTIONAL]
Bound = Annotated[float, Field(ge=-1e12, le=1e12)]  # files write 99999 and more for no limit
OptionalBound = Annotated[Bound, OPTIONAL]
Flag = Annotated[int, Field(ge=0, le=1), SWITCH]

# In a DYR record's layout, for a value that is no parameter. A model sees only its own terminal, so
# one whose REMOTE_BUS is neither 0 nor its own counts as assumed.
UNUSED, REMOTE_BUS = "(unused)", "(remote bus)"
SECOND_BUS, SECOND_ID = "(second bus)", "(second id)"  # another unit that the model also drives

ANGLE = 0.0  # in place of a state's size: it may grow without bound, as the whole grid turns
States = SimpleNamespace  # a model's states and set points, by name
Rates = dict[str, Number]


class Limited(NamedTuple):
    """A limited signal at the operating point."""

    name: str
    value: Number
    low: Number
    high: Number


@dataclass
class Signals:
    """Of one unit at one time, per unit of its rating."""

    voltage: Phasor  # at the terminal
    current: Phasor  # into the grid
    nominal_rad_s: Number
    setpoint_step: Number = 0.0  # of active power, by events so far
    start: "Signals" = field(init=False)  # at the operating point
    # The generator sets these.
    emf: Phasor = field(init=False)  # behind its impedance
    speed_rad_s: Number = 0.0  # less the nominal one
    rotor_angle_rad: Number | None = None
    field_current: Number = 0.0
    # A machine sets these at the start. They stay so, unless a control takes them over.
    field_voltage: Number = 0.0
    mechanical_power: Number = 0.0
    stabiliser_output: Number = 0.0
    q_axis_voltage: Number = 0.0  # drives the q-axis rotor circuit, as the field does the d axis
    # The same of a grid-following inverter. Reactive power and current are positive into the grid.
    active_order: Number = 0.0  # Pref
    reactive_order: Number = 0.0  # Qext, which some modes of control take for a voltage
    active_command: Number = 0.0  # Ipcmd
    reactive_command: Number = 0.0  # Iqcmd
    bus_speed_pu: Number = 0.0  # the terminal voltage's frequency less the nominal one
    limited: list[Limited] = field(default_factory=list)

    def limits(self, name: str, value: Number, low: Number, high: Number) -> tuple[Number, Number]:
        """For `initialise`: they give way to a value beyond them, and an import reports that."""
        self.limited.append(Limited(name, value, low, high))
        return minimum(low, value), maximum(high, value)

    @property
    def power(self) -> Phasor:
        return self.voltage.times_conjugate(self.current)

    @property
    def speed_pu(self) -> Number:
        return self.speed_rad_s / self.nominal_rad_s

    @property
    def dp(self) -> Number:
        """This and the next three are departures from the operating point."""
        return self.power.real - self.start.power.real - self.setpoint_step

    @property
    def dq(self) -> Number:
        return self.power.imag - self.start.power.imag

    @property
    def dv(self) -> Number:
        return self.voltage.magnitude - self.start.voltage.magnitude

    @property
    def de(self) -> Number:
        return self.emf.magnitude - self.start.emf.magnitude


class DeviceModel(Strict):
    """Its fields are its parameters, per unit of the unit's rating."""

    type: str
    # By name, how far each state swings in a large disturbance. Step control divides errors by it.
    states: ClassVar[dict[str, float]] = {}
    # Of a PSS/E model, whose name is `type` in capitals: its DYR record's values, in their order.
    # The keys are PSS/E's names, and the values the parameters.
    record: ClassVar[dict[str, str]] = {}

    def state_sizes(self) -> dict[str, float]:
        return self.states

    @property
    def reads_bus(self) -> bool:
        """Whether, with its switches as they are, its record's REMOTE_BUS has an effect."""
        return True

    def initialise(self, unit: Signals) -> States:
        """Its states and set points, such that it is in equilibrium at `unit`."""
        raise NotImplementedError

    def rates(self, x: States, unit: Signals) -> Rates:
        """Of its states. A control also sets its output on `unit`."""
        raise NotImplementedError

    def monitored(self, x: States) -> list[Number]:
        """What trust records the ranges of, beside the terminal. Each is 0 in equilibrium."""
        return []


class Generator(DeviceModel):
    """A machine or an inverter: a voltage behind an impedance, or its Norton equivalent."""

    # It injects a current at its terminal voltage's angle, so it cannot energise an island.
    follows_grid: ClassVar[bool] = False
    # Which of `r_pu` and `x_pu` are the source impedance of the RAW file's generator record.
    from_raw: ClassVar[tuple[str, ...]] = ()

    @property
    def impedance_pu(self) -> complex:
        """With 0 it holds its bus's voltage itself."""
        raise NotImplementedError

    @property
    def controls(self) -> dict[str, DeviceModel]:
        """By field, in the order in which signals flow through them."""
        return {}

    def emf(self, x: States) -> Phasor:
        raise NotImplementedError

    def with_emf(self, x: States, emf: Phasor) -> Rates:
        """The states that change, and their values, if a scenario starts with this emf.

        The terminal is then at `x.given_voltage`.
        """
        raise NotImplementedError

    def aligning(self, x: States, unit: Signals) -> Rates:
        """The states that jump with the terminal's voltage, and a step towards where they land."""
        return {}

    def measure(self, x: States, unit: Signals) -> None:
        """Sets on `unit` what the controls read."""

    def monitored(self, x: States) -> list[Number]:
        """The first is the speed, in rad/s."""
        return [x.speed_rad_s] if "speed_rad_s" in self.state_sizes() else []


class GridFormingInverter(Generator):
    """It steers the magnitude and the angle of its emf, whose two parts are states."""

    states: ClassVar[dict[str, float]] = {"emf_re": 1.0, "emf_im": 1.0, "speed_rad_s": 1.0}

    def initialise(self, unit: Signals) -> States:
        in_equilibrium = dict.fromkeys(self.state_sizes(), 0.0)
        return States(**in_equilibrium | {"emf_re": unit.emf.real, "emf_im": unit.emf.imag})

    def emf(self, x: States) -> Phasor:
        return Phasor(x.emf_re, x.emf_im)

    def with_emf(self, x: States, emf: Phasor) -> Rates:
        return {"emf_re": emf.real, "emf_im": emf.imag}

    def steered(self, unit: Signals, magnitude_rate: Number, speed_rad_s: Number) -> Rates:
        unit.speed_rad_s = speed_rad_s
        rate = unit.emf * Phasor(magnitude_rate * unit.emf.per_magnitude, speed_rad_s)
        return {"emf_re": rate.real, "emf_im": rate.imag}
