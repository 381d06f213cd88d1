"""What an engine other than NumPy provides."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy

from minipy.basics.layout import Geometry, Shape
from minipy.errors import Unsupported

__all__: list[str] = []

Native = TypeVar("Native")
"""The class of an engine's own arrays."""
PlainNumber = numpy.number | numpy.bool_ | complex
"""An operand that is no array. It reaches an engine as it is."""
HostOperand = numpy.ndarray | PlainNumber


class Device(NamedTuple):
    """A processor: `("cpu", 0)` or `("gpu", i)`."""

    kind: str
    number: int


CPU = Device("cpu", 0)


class Call(NamedTuple):
    """One call of a primitive. `operands` are the engine's own arrays, and Python or NumPy scalars."""

    name: str
    numpy_function: Callable[..., Any]
    operands: Sequence[Any]
    params: dict[str, Any]
    dtypes: tuple[numpy.dtype, ...]
    """The dtype that NumPy gives each result."""
    host_operands: Sequence[numpy.ndarray | None]
    """NumPy's copy of each operand where that is current, else None: for checks that need no transfer."""


class Engine(abc.ABC, Generic[Native]):
    """An array library on one device.

    A *buffer* is the engine's copy of one whole allocation: C-contiguous, its axes in memory order.
    Any method may raise `Unsupported`, which sends the work to NumPy.
    """

    name: str
    strided = False
    """Whether it can read and write any view of a buffer in place."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def __repr__(self) -> str:
        return f"{self.name} on {self.device.kind}({self.device.number})"

    def holds(self, dtype: numpy.dtype) -> bool:
        """Tell whether an allocation of this dtype may be brought here."""
        return dtype.kind in "biufc"

    def has(self, function: Callable[..., Any]) -> bool:
        """Tell whether a primitive with this NumPy function is worth a try, whatever its operands."""
        return True

    @abc.abstractmethod
    def check(self, name: str, operands: Sequence[HostOperand], params: dict[str, Any]) -> None:
        """Decline a call before any data moves. Of array operands, only shapes and dtypes are valid."""

    @abc.abstractmethod
    def upload(self, host: numpy.ndarray) -> Native:
        """Return a C-contiguous copy of `host`."""

    @abc.abstractmethod
    def download(self, native: Native, host: numpy.ndarray) -> None:
        """Copy `native` into the C-contiguous `host`, which has as many elements."""

    @abc.abstractmethod
    def view(self, buffer: Native, where: Geometry) -> Native:
        """Return the part of `buffer` that `where` describes."""

    @abc.abstractmethod
    def pack(self, native: Native, order: Shape) -> Native:
        """Return a buffer that holds the fresh result `native` with its axes nested in `order`."""

    @abc.abstractmethod
    def run(self, call: Call) -> Native | tuple[Native, ...]:
        """Return the result of `call`, or a tuple of them, sharing no memory with an operand."""

    def write(self, target: Native, call: Call) -> None:
        """Do an `"assign"` or an `"accumulate"`: its operands are the value, then any index arrays."""
        raise Unsupported("it cannot write through strides")

    def release(self, buffer: Native) -> None:
        """Note that the allocation which `buffer` stands for is about to get other values."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Block until the work that was started has finished."""
