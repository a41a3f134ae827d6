"""NumPy arrays as C buffers. Only an array whose layout C would misread is copied."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Buffer: TypeAlias = bytes | bytearray | memoryview | Array

# In the order of coord_type. NumPy knows bfloat16 once a package such as ml_dtypes has added it.
TYPES = ("int32", "int64", "float32", "float64", "int8", "uint8", "uint32", "uint64", "float16", "bfloat16")
TENSOR_BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # stands for PyTorch's
# A dtype's name takes microseconds to make.
_codes: dict[object, int] = {np.dtype(bool): TYPES.index("uint8"), TENSOR_BFLOAT16: TYPES.index("bfloat16")}
_ARRAY_PROTOCOLS = "__array__", "__array_interface__", "__array_struct__", "__dlpack__"


def type_code(array: Array) -> int:
    if array.dtype not in _codes:
        if array.dtype.name not in TYPES:
            raise TypeError(f"cannot use an array of {array.dtype}: convert it to bool, {', '.join(sorted(TYPES))}")
        _codes[array.dtype] = TYPES.index(array.dtype.name)
    return _codes[array.dtype]


def is_tensor(values: object) -> bool:
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(values: object) -> bool:
    """As opposed to a number or a list, which nobody expects to change."""
    if isinstance(values, np.generic | bytes):
        return False
    if any(hasattr(values, name) for name in _ARRAY_PROTOCOLS):
        return True
    try:
        memoryview(values)  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def _view_of_tensor(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise TypeError(f"cannot use a tensor on the device {tensor.device}: move it to the CPU")
    if tensor.layout != torch.strided:
        raise TypeError(f"cannot use a tensor with the layout {tensor.layout}: call to_dense() first")
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy()).view(TENSOR_BFLOAT16)
    return np.asarray(tensor.detach().numpy())


def for_caller(array: Array) -> Any:
    """A new array as it is, unless only PyTorch has its type."""
    if array.dtype != TENSOR_BFLOAT16:
        return array
    torch = sys.modules["torch"]
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def computable_copy(array: Array) -> Array:
    """NumPy cannot compute with PyTorch's bfloat16, so that becomes float32."""
    return np.asarray(for_caller(array).float()) if array.dtype == TENSOR_BFLOAT16 else array.copy()


def store_computed(array: Array, computed: Array) -> None:
    """Rounds floats to the array's precision, but never to integers."""
    if array.dtype == TENSOR_BFLOAT16:
        for_caller(array).copy_(sys.modules["torch"].from_numpy(computed.astype(np.float32, casting="same_kind")))
    else:
        np.copyto(array, computed, casting="same_kind")


def as_array(values: ArrayLike) -> Array:
    if type(values) is np.ndarray:
        return values
    if is_tensor(values):
        return _view_of_tensor(values)
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.asarray(np.from_dlpack(values))  # type: ignore[arg-type]
    if "numpy.ma" in sys.modules and isinstance(values, np.ma.MaskedArray):
        raise TypeError("cannot use a masked array: fill it first")
    return np.asarray(values)


def plain(values: ArrayLike) -> Array:
    """In C's order, aligned, and in this machine's byte order."""
    array = as_array(values)
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def writable(values: ArrayLike) -> Array:
    array = as_array(values)
    if not array.flags.writeable:
        raise ValueError("the result cannot be written into a read-only array: pass a copy")
    if array.size and any(length > 1 and not stride for length, stride in zip(array.shape, array.strides, strict=True)):
        raise ValueError("the result cannot be written into an expanded array, which repeats its elements: pass a copy")
    return array


def write_back(target: Array, work: Array) -> Any:
    if work is not target:
        target[...] = work
    return target


def exact_integers(values: ArrayLike, dtype: type[np.integer[Any]], name: str) -> Array:
    array = as_array(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if array.size and not np.can_cast(array.dtype, dtype):
        if int(array.min()) < np.iinfo(dtype).min or int(array.max()) > np.iinfo(dtype).max:
            raise ValueError(f"{name} must fit in {dtype.__name__}")
    return plain(array.astype(dtype, copy=False))


def raw(buffer: Buffer) -> Array:
    """An array whose memory is the buffer's bytes."""
    array = as_array(buffer if isinstance(buffer, np.ndarray) else memoryview(buffer))
    if array.dtype.hasobject:
        raise TypeError("an array of Python objects has no bytes to send: serialise it first")
    return array if array.flags.c_contiguous else array.copy()


def address(array: Array) -> int:
    return array.ctypes.data
