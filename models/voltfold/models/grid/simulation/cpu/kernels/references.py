"""Passes records between kernels by their address.

Numba would copy every field, about a thousand words in all, at each call. That takes as long as a
step's own work, and makes the compilation several times as long.
"""

from hashlib import sha256
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, models, register_model


class LaneArray(types.Array):  # type: ignore[misc]
    """An array whose type says how many lanes its last axis has, if that axis is of lanes."""

    def __init__(self, plain: Any, width: int) -> None:
        self.width = width
        name = f"{plain.name} of {width} lanes"
        super().__init__(plain.dtype, plain.ndim, plain.layout, not plain.mutable, name)

    def copy(self, *arguments: Any, **changes: Any) -> "LaneArray":
        return LaneArray(super().copy(*arguments, **changes), self.width)

    @property
    def key(self) -> tuple[Any, ...]:
        return *super().key, self.width


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, record: Any, width: int) -> None:
        self.record, self.width = record, width
        # Cached functions are linked by a symbol made from this name, so it must tell precisions
        # apart, and be the same in every process.
        fields = sha256(record.name.encode()).hexdigest()[:16]
        super().__init__(f"{record.instance_class.__name__}_{fields}&{width}")

    @property
    def key(self) -> tuple[Any, ...]:
        return self.record, self.width

    def field(self, name: str) -> Any:
        kind = self.record[self.record.fields.index(name)]
        if isinstance(kind, types.BaseNamedTuple):
            return _Reference(kind, self.width)
        return LaneArray(kind, self.width) if isinstance(kind, types.Array) else kind


register_model(LaneArray)(models.ArrayModel)
register_model(_Reference)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return kind.field(name) if name in kind.record.fields else None


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _generate_field(context: Any, builder: Any, kind: _Reference, value: Any, name: str) -> Any:
    record = builder.bitcast(value, context.get_value_type(kind.record).as_pointer())
    place = cgutils.gep_inbounds(builder, record, 0, kind.record.fields.index(name))
    if isinstance(kind.field(name), _Reference):
        return builder.bitcast(place, value.type)
    field = builder.load(place)
    field.set_metadata("invariant.load", builder.module.add_metadata([]))  # no loop reloads it
    return field


def _generate_reference(_: Any, builder: Any, __: Any, values: Any) -> Any:
    place = cgutils.alloca_once_value(builder, values[0])
    return builder.bitcast(place, ir.IntType(8).as_pointer())


# `lanes` is a tuple with an item for each lane, so that their number is a part of its type. Only a
# `kernel` may read the result, since its fields must not change while that function runs.
by_reference = intrinsic(
    lambda _, record, lanes: (_Reference(record, len(lanes))(record, lanes), _generate_reference)
)
