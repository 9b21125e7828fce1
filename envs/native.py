"""What compiled code needs and Numba lacks: records, stack arrays, tables of arguments and NumPy's generators."""

# mypy: allow-untyped-calls

import ctypes
import functools
import warnings
from typing import Any, TypeAlias, cast

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import NumbaExperimentalFeatureWarning
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox
from numba.np.arrayobj import make_array, populate_array
from numba.np.numpy_support import from_dtype

from twincell.envs.jit import fused, intrinsic

# A structured scalar, which compiled code changes in place. It reads `record.name`, and Python `record["name"]`.
Record: TypeAlias = Any

ROW_WORDS = 128  # of 64 bits, in a row of a table of arguments


class _Scalar(np.void):  # type: ignore[misc]
    def __reduce__(self) -> Any:
        # A structured scalar that NumPy unpickles ignores what Python writes to it.
        return _restored, (self.dtype, self.tobytes())


def _restored(kind: np.dtype[Any], data: bytes) -> Record:
    return np.frombuffer(data, _first_equal(kind)).copy()[0]


@functools.cache
def _first_equal(kind: np.dtype[Any]) -> np.dtype[Any]:
    """Numba finds a record's type ten times as quickly if its dtype is the very object that it saw before."""
    return kind


def layout(**fields: Any) -> np.dtype[Any]:
    """A kind of record. Each field is a type, another kind of record, or the shape of an array of floats."""
    members = [(name, float, kind) if isinstance(kind, tuple) else (name, kind) for name, kind in fields.items()]
    return _first_equal(np.dtype((_Scalar, np.dtype(members, align=True))))


def new_record(kind: np.dtype[Any]) -> Record:
    """One that is all zeros."""
    return np.zeros(1, kind)[0]


class _Record(types.Record):
    """Numba's type for the records of a `layout`. Passing one of its own takes 4 µs, in which NumPy describes it."""

    def __init__(self, plain: Any) -> None:
        vars(self).update(vars(plain), name=f"twincell.{plain.name}")


register_model(_Record)(models.RecordModel)
# A record inside another has Numba's own type, with the same bytes. Whichever is compiled first serves for both.
warnings.filterwarnings("ignore", r".*twincell\.Record", NumbaExperimentalFeatureWarning)


@typeof_impl.register(_Scalar)
def _type_of(value: _Scalar, _: Any) -> _Record:
    return _Record(from_dtype(value.dtype))


@unbox(_Record)  # type: ignore[untyped-decorator]
def _unbox(kind: _Record, value: Any, context: Any) -> Any:
    builder, view = context.builder, context.pyapi.alloca_buffer()
    signature = ir.FunctionType(cgutils.int32_t, [value.type, view.type, cgutils.int32_t])
    function = cgutils.get_or_insert_function(builder.module, signature, "PyObject_GetBuffer")
    status = builder.call(function, [value, view, cgutils.int32_t(0)])
    # A buffer starts with the address of its data.
    data = builder.load(builder.bitcast(view, context.context.get_value_type(kind).as_pointer()))
    return NativeValue(data, cgutils.is_not_null(builder, status), lambda: context.pyapi.release_buffer(view))


@intrinsic
def local(_: Any, rows: Any, columns: Any, dtype: Any) -> Any:
    """An unfilled array of constant size, which lasts until the function that calls this returns."""
    if not (isinstance(rows, types.IntegerLiteral) and isinstance(columns, types.IntegerLiteral)):
        return None
    result, height, width = types.Array(dtype.dtype, 2, "C"), rows.literal_value, columns.literal_value

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        element, array = context.get_data_type(result.dtype), make_array(result)(context, builder)
        size, data = context.get_abi_sizeof(element), cgutils.alloca_once(builder, element, height * width)
        shape, strides = ([cgutils.intp_t(n) for n in pair] for pair in [(height, width), (width * size, size)])
        return populate_array(array, data, shape, strides, size, None)._getvalue()

    return result(rows, columns, dtype), emit


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A value whose arrays have no owner, so that using them counts no references."""
    if isinstance(kind, types.BaseTuple):
        members = zip(cast(Any, kind), cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *member) for member in members])
    if isinstance(kind, types.Array):
        array = make_array(kind)(context, builder, value)
        array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
        return array._getvalue()
    return value


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table, kind = make_array(signature.args[0])(context, builder, arguments[0]), arguments[2].type
    assert context.get_abi_sizeof(kind) <= 8 * ROW_WORDS
    start = builder.mul(context.cast(builder, arguments[1], signature.args[1], types.intp), cgutils.intp_t(ROW_WORDS))
    return builder.bitcast(builder.gep(table.data, [start]), kind.as_pointer())


@intrinsic
def put_row(_: Any, table: Any, row: Any, value: Any, like: Any) -> Any:
    """Keeps a tuple of numbers, records and arrays in a table (n × `ROW_WORDS`, int64), the last two by reference.

    So one call can work on many objects' own memory. The caller must keep the tuple alive while it uses the row.
    Every row's must have one type, that of `like`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(
            _borrowed(context, builder, value, arguments[2]), _row_pointer(context, builder, signature, arguments)
        )

    return (types.void(table, row, value, like), emit) if value == like else None


@intrinsic
def get_row(_: Any, table: Any, row: Any, like: Any) -> Any:
    """What `put_row` kept."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments))

    return like(table, row, like), emit


@intrinsic
def take_next(_: Any, counter: Any) -> Any:
    """Adds 1 to an array's first int64, and gives what it was. No two threads get the same."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", pointer, cgutils.intp_t(1), "monotonic")

    return types.int64(counter), emit


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def generator_address(rng: np.random.Generator | None) -> int:
    """By which compiled code draws from a generator, for as long as that lives. 0 for None."""
    return int(_capsule_pointer(rng.bit_generator.capsule, b"BitGenerator")) if rng else 0


def _distribution(name: str) -> Any:
    """A function of NumPy's C API for random numbers. Numba's own way to pass a generator takes 10 µs a call."""
    function = getattr(ctypes.CDLL(np.random._generator.__file__), name)
    llvmlite.binding.add_symbol(f"twincell_{name}", ctypes.cast(function, ctypes.c_void_p).value)
    return types.ExternalFunction(f"twincell_{name}", types.float64(types.intp))


_normal, _uniform = _distribution("random_standard_normal"), _distribution("random_standard_uniform")


@fused
def standard_normal(generator: int) -> float:
    """`Generator.standard_normal()`, by `generator_address`."""
    return float(_normal(generator))


@fused
def uniform(generator: int) -> float:
    """`Generator.random()`, by `generator_address`."""
    return float(_uniform(generator))
