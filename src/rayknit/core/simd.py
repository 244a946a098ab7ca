"""A vector of 16 single-precision numbers for numba kernels.

Numba's own vectoriser keeps neither a block of sums in registers nor a short loop free of
overhead. With this type a kernel says which axis the lanes run along. LLVM maps it to one
AVX-512 register, or to several narrower ones on other processors.

Vectors take ``+ - * /``, ``max`` and ``min``, also with a scalar. Arrays are C-contiguous
float32, unless said otherwise, and addressed by their flat index, with no check of the bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16

_intrinsic: Callable[[Callable], Any] = numba.extending.intrinsic

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_BITS_OF_ROOT_HALF = 0x3F3504F3


class _Vector(types.Type):
    pass


_vector = _Vector("rayknit.Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _as_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _vector:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(None), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


def _on_vectors(emit: Callable) -> Callable:
    """Make a code generator from ``emit(builder, *vectors)``, broadcasting scalars."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return generate


def _call(builder: Any, name: str, result: Any, *values: Any, flags: tuple = ()) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values, fastmath=flags)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(data, [index])


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@_intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read 16 numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return (_vector(array, index), generate) if _is_floats(array) else None


@_intrinsic
def load_bytes(typing: Any, array: Any, index: Any) -> Any:
    """Read 16 numbers from an array of int8."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, kind = _address(context, builder, signature, values), ir.IntType(8)
        pointer = builder.bitcast(address, ir.VectorType(kind, LANES).as_pointer())
        return builder.sitofp(builder.load(pointer, align=1), _FLOATS)

    fits = isinstance(array, types.Array) and (array.dtype, array.layout) == (types.int8, "C")
    return (_vector(array, index), generate) if fits else None


@_intrinsic
def repeat(typing: Any, array: Any, index: Any) -> Any:
    """Read one number into every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_address(context, builder, signature, values))
        return _as_vector(context, builder, types.float32, value)

    return (_vector(array, index), generate) if _is_floats(array) else None


@_intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write 16 numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(
            _address(context, builder, signature, values), _FLOATS.as_pointer()
        )
        builder.store(_as_vector(context, builder, signature.args[2], values[2]), address, align=4)

    return (types.void(array, index, vector), generate) if _is_floats(array) else None


@_intrinsic
def full(typing: Any, value: Any) -> Any:
    """Put a scalar into every lane."""
    return _vector(value), _on_vectors(lambda builder, vector: vector)


@_intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Take `then` in the lanes where a < b, and `otherwise` in the rest."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _vector(a, b, then, otherwise), _on_vectors(emit)


@_intrinsic
def square_root(typing: Any, vector: Any) -> Any:
    """Take the root of each lane."""
    return _vector(vector), _on_vectors(lambda builder, a: _call(builder, "sqrt", _FLOATS, a))


@_intrinsic
def interleaved(typing: Any, a: Any, b: Any) -> Any:
    """Return two vectors that hold a[0], b[0], a[1], b[1] and so on."""
    order = [lane + offset for lane in range(LANES) for offset in (0, LANES)]
    masks = [ir.VectorType(_INT, LANES)(half) for half in (order[:LANES], order[LANES:])]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = [builder.shuffle_vector(*values, mask) for mask in masks]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_vector, 2)(a, b), generate


def _bits_less(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@_intrinsic
def lanes_less(typing: Any, a: Any, b: Any) -> Any:
    """Return an integer whose bits mark the lanes where a < b."""
    return types.int64(a, b), _on_vectors(_bits_less)


@_intrinsic
def count_less(typing: Any, a: Any, b: Any) -> Any:
    """Count the lanes where a < b."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.ctpop(_bits_less(builder, a, b))

    return types.int64(a, b), _on_vectors(emit)


@_intrinsic
def keep_less(typing: Any, a: Any, b: Any, vector: Any) -> Any:
    """Move the lanes of `vector` where a < b to the front. The others become undefined."""

    def emit(builder: Any, a: Any, b: Any, vector: Any) -> Any:
        arguments = vector, builder.fcmp_ordered("<", a, b), _FLOATS(ir.Undefined)
        return _call(builder, "experimental.vector.compress", _FLOATS, *arguments)

    return _vector(a, b, vector), _on_vectors(emit)


@_intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    """Add the lanes up."""

    def emit(builder: Any, vector: Any) -> Any:
        zero = ir.FloatType()(0)
        return _call(builder, "vector.reduce.fadd", zero.type, zero, vector, flags=("reassoc",))

    return types.float32(vector), _on_vectors(emit)


@_intrinsic
def lane_max(typing: Any, vector: Any) -> Any:
    """Return the largest lane."""

    def emit(builder: Any, vector: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", ir.FloatType(), vector, flags=("nnan",))

    return types.float32(vector), _on_vectors(emit)


@_intrinsic
def log(typing: Any, vector: Any) -> Any:
    """Return the natural logarithm of positive normal numbers, to single precision."""

    def emit(builder: Any, vector: Any) -> Any:
        # The number is 2^k m, with m from sqrt(1/2) to sqrt(2). Then ln m = 2 artanh(s).
        whole = ir.VectorType(_INT, LANES)
        bits = builder.bitcast(vector, whole)
        k = builder.ashr(builder.sub(bits, whole(_BITS_OF_ROOT_HALF)), whole(23))
        m = builder.bitcast(builder.sub(bits, builder.shl(k, whole(23))), _FLOATS)
        s = builder.fdiv(builder.fsub(m, _FLOATS(1)), builder.fadd(m, _FLOATS(1)))
        square, series = builder.fmul(s, s), _FLOATS(2 / 7)
        for term in 2 / 5, 2 / 3, 2:
            series = _call(builder, "fmuladd", _FLOATS, series, square, _FLOATS(term))
        power = builder.fmul(builder.sitofp(k, _FLOATS), _FLOATS(math.log(2)))
        return _call(builder, "fmuladd", _FLOATS, series, s, power)

    return _vector(vector), _on_vectors(emit)


def _define(function: Callable, emit: Callable) -> None:
    @type_callable(function)
    def typing(context: Any) -> Callable:
        return lambda a, b: _vector if _vector in (a, b) else None

    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *kinds)(_on_vectors(emit))


def _arithmetic(name: str) -> Callable:
    # "contract" lets a product and a sum fuse into one instruction.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _extreme(comparison: str) -> Callable:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


for _name, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _define(getattr(operator, _name), _arithmetic(_instruction))
    _define(getattr(operator, "i" + _name), _arithmetic(_instruction))
_define(max, _extreme(">"))
_define(min, _extreme("<"))
