"""The numbers that device models compute with. Arithmetic on them is recorded, not carried out.

A model therefore cannot branch on one: it uses `where`, `minimum` and `maximum`.
"""

import math
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias
from weakref import WeakValueDictionary

_serials = count()
_made: "WeakValueDictionary[tuple[object, ...], Value]" = WeakValueDictionary()


class Value:
    """The result of one operation. It is `static` if it cannot change during a rollout.

    The same operation on the same arguments gives the same object, so a model may work a thing
    out as often as is convenient.
    """

    operation: str
    arguments: tuple["Number", ...]
    serial: int
    static: bool

    def __new__(cls, operation: str, *arguments: "Number", static: bool = True) -> "Value":
        value = super().__new__(cls)
        value.operation, value.arguments, value.serial = operation, arguments, next(_serials)
        value.static = static and all(map(is_static, arguments))
        return _made.setdefault((operation, *arguments), value) if arguments else value

    def __bool__(self) -> bool:
        raise TypeError("A device model cannot branch on a value; use where().")

    def __add__(self, other: "Number") -> "Number":
        return self if is_zero(other) else Value("add", self, other)

    def __sub__(self, other: "Number") -> "Number":
        return self if is_zero(other) else Value("subtract", self, other)

    def __rsub__(self, other: float) -> "Number":
        return Value("subtract", other, self)

    def __mul__(self, other: "Number") -> "Number":
        if not isinstance(other, Value) and other in (0, 1):
            return self if other else 0.0
        for moving, scale in (self, other), (other, self):
            if not is_static(moving) and is_static(scale) and (scaled := _scaled(moving)):
                return scaled[0] * (scaled[1] * scale)  # worked out once, before the rollout
        return Value("multiply", self, other)

    def __truediv__(self, other: "Number") -> "Number":
        # The reciprocal of a parameter is worked out once, before the rollout.
        return self * (1 / other) if is_static(other) else Value("divide", self, other)

    def __rtruediv__(self, other: float) -> "Number":
        return Value("divide", other, self) if other else 0.0

    def __neg__(self) -> "Number":
        return 0.0 - self

    __radd__, __rmul__ = __add__, __mul__


Number: TypeAlias = Value | float


def is_static(a: Number) -> bool:
    return not isinstance(a, Value) or a.static


def _scaled(a: Number) -> tuple[Number, Number] | None:
    """If it is a product with a static factor: the other factor, and that one."""
    if isinstance(a, Value) and a.operation == "multiply":
        for moving, scale in a.arguments, a.arguments[::-1]:
            if is_static(scale):
                return moving, scale
    return None


def is_zero(a: Number) -> bool:
    """Whether it is 0 as written, like an optional parameter that is left at 0."""
    return not isinstance(a, Value) and a == 0


def minimum(a: Number, b: Number) -> Number:
    return Value("minimum", a, b)


def maximum(a: Number, b: Number) -> Number:
    return Value("maximum", a, b)


def absolute(a: Number) -> Number:
    return maximum(a, -a)


def clip(a: Number, low: Number, high: Number) -> Number:
    return minimum(maximum(a, low), high)


def where(sign: Number, if_positive: Number, otherwise: Number) -> Number:
    return Value("where", sign, if_positive, otherwise)


def inverse_sqrt(a: Number) -> Number:
    return Value("inverse_sqrt", a)


def sqrt(a: Number) -> Number:
    """Of what is at least 0."""
    return a * inverse_sqrt(a + 1e-30)


def tanh(a: Number) -> Number:
    return Value("tanh", a)


@dataclass(frozen=True)
class Phasor:
    real: Number
    imag: Number

    @classmethod
    def at_angle(cls, angle_rad: Number) -> "Phasor":
        """exp(j angle), to 13 digits. It is a polynomial, as a library's sine is not vectorised."""
        quarter = angle_rad * 0.25 - Value("round", angle_rad * (0.5 / math.pi)) * (math.pi / 2)
        square = quarter * quarter
        cosine: Number = 0.0
        sine: Number = 0.0
        for k in reversed(range(8)):
            cosine = cosine * square + (-1) ** k / math.factorial(2 * k)
            sine = sine * square + (-1) ** k / math.factorial(2 * k + 1)
        small = cls(cosine, sine * quarter)
        half = small * small
        return half * half

    def __add__(self, other: "Phasor") -> "Phasor":
        return Phasor(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: "Phasor | Number") -> "Phasor":
        if not isinstance(other, Phasor):
            return Phasor(self.real * other, self.imag * other)
        return Phasor(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def times_conjugate(self, other: "Phasor") -> "Phasor":
        return Phasor(
            self.real * other.real + self.imag * other.imag,
            self.imag * other.real - self.real * other.imag,
        )

    @property
    def squared(self) -> Number:
        return self.real * self.real + self.imag * self.imag

    @property
    def per_magnitude(self) -> Number:
        """1 / |z|. Finite at 0, so that the magnitude of a shorted bus's voltage is 0."""
        return inverse_sqrt(self.real * self.real + (self.imag * self.imag + 1e-30))

    @property
    def magnitude(self) -> Number:
        return self.squared * self.per_magnitude

    @property
    def angle_rad(self) -> Number:
        """It is slow, and meant for starting states."""
        return Value("arctan2", self.imag, self.real)
