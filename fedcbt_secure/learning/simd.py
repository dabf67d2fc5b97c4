"""Sixteen float32 lanes as a numba type.

LLVM's loop vectoriser keeps a filter's weights and gradients in memory. With explicit vectors
they stay in registers for a whole pass over the edges. LLVM splits the lanes to suit the CPU.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZERO = ir.Constant(_VECTOR, None)
_FAST = ("contract", "nsz")


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = LanesType()


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    """A C-contiguous array's element at a flat offset, unchecked."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _repeat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_ZERO, scalar, ir.Constant(ir.IntType(32), 0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=_FAST), addend, flags=_FAST)


@intrinsic
def zero(_: Any) -> Any:
    return _LANES(), lambda *_: _ZERO


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args[0], *args)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _LANES(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[0], *args[:2])
        builder.store(args[2], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.none(array, types.intp, _LANES), build


@intrinsic
def repeat(_: Any, array: Any, offset: Any) -> Any:
    """One element of an array in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, builder.load(_address(context, builder, signature.args[0], *args)))

    return _LANES(array, types.intp), build


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return _LANES(_LANES, _LANES, _LANES), lambda _, builder, __, args: _multiply_add(builder, *args)


@intrinsic
def where_positive(_: Any, gate: Any, lanes: Any) -> Any:
    """`lanes` where `gate` is positive, else zero: both ReLU and its derivative."""

    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], _ZERO), args[1], _ZERO)

    return _LANES(_LANES, _LANES), build


@intrinsic
def sign_of_difference(_: Any, left: Any, right: Any) -> Any:
    """The sign of left - right (zero where they are equal), and the difference itself."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        plus, minus = (ir.Constant(_VECTOR, [value] * LANES) for value in (1.0, -1.0))
        sign = builder.select(builder.fcmp_ordered("<", *args), minus, _ZERO)
        sign = builder.select(builder.fcmp_ordered(">", *args), plus, sign)
        return context.make_tuple(builder, signature.return_type, [sign, builder.fsub(*args)])

    return types.UniTuple(_LANES, 2)(_LANES, _LANES), build


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        shape = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, shape, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(reduce, [ir.Constant(ir.FloatType(), 0), args[0]], fastmath=("reassoc",))

    return types.float32(_LANES), build


@intrinsic
def zero_rows(_: Any, like: Any) -> Any:
    """As many zero vectors as the tuple `like` has items."""
    rows = types.UniTuple(_LANES, len(like))
    return rows(like), lambda context, builder, *_: context.make_tuple(builder, rows, [_ZERO] * len(like))


def _edge_features(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """One edge's weight in each view, from the arguments (rows, edges, offset, stride, ...)."""
    _, edges, offset, stride = args[:4]
    features = []
    for _ in range(len(signature.args[0]) - 1):
        features.append(_repeat(builder, builder.load(_address(context, builder, signature.args[1], edges, offset))))
        offset = builder.add(offset, stride)
    return features


@intrinsic
def affine(_: Any, rows: Any, edges: Any, offset: Any, stride: Any) -> Any:
    """rows[-1] + the sum over views v of rows[v] * edges[offset + v * stride]."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *weights, outcome = cgutils.unpack_tuple(builder, args[0])
        for weight, feature in zip(weights, _edge_features(context, builder, signature, args), strict=True):
            outcome = _multiply_add(builder, weight, feature, outcome)
        return outcome

    return _LANES(rows, edges, types.intp, types.intp), build


@intrinsic
def affine_gradient(_: Any, rows: Any, edges: Any, offset: Any, stride: Any, upstream: Any) -> Any:
    """`rows` plus the gradient of `affine` with respect to its rows."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *weights, bias = cgutils.unpack_tuple(builder, args[0])
        features = _edge_features(context, builder, signature, args)
        sums = [_multiply_add(builder, args[4], *pair) for pair in zip(features, weights, strict=True)]
        return context.make_tuple(builder, signature.args[0], [*sums, builder.fadd(bias, args[4])])

    return rows(rows, edges, types.intp, types.intp, _LANES), build
