"""`Rotation` and `Slerp` over quaternions that may be tracked."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
from scipy.spatial import transform

from minipy.array.types import AnyArray, ArrayLike, Function, Key
from minipy.autodiff import tape
from minipy.errors import no_derivative, user_line
from minipy.numpy._routing import convert
from minipy.scipy.spatial._conversions import run

_SciPys = transform.Rotation


def _quaternions_of(rotation: object) -> AnyArray:
    if not isinstance(rotation, _SciPys):
        raise TypeError(f"A Rotation is needed here, not a {type(rotation).__name__}.")
    return rotation._quaternions if Rotation in type(rotation).__mro__ else convert.array(rotation.as_quat())


def _holding(quaternions: AnyArray) -> "Rotation":
    if quaternions.ndim < 1 or quaternions.shape[-1] != 4:
        raise IndexError("There are more indices than the rotations have axes.")
    rotation = Rotation.__new__(Rotation)
    rotation._quaternions = quaternions
    return rotation


def _like_scipys(name: str, function: Function) -> Function:
    original = getattr(_SciPys, name, function)
    return functools.wraps(original, assigned=("__name__", "__doc__"), updated=())(function)


def _constructor(name: str) -> Any:
    return staticmethod(_like_scipys(name, lambda *args, **kwargs: _holding(run(name, args, kwargs))))


def _constant(name: str) -> Any:
    def make(*args: Any, **kwargs: Any) -> "Rotation":
        options = {key: convert.plain(value) for key, value in kwargs.items()}
        return _holding(_quaternions_of(getattr(_SciPys, name)(*convert.plain(args), **options)))

    return staticmethod(_like_scipys(name, make))


def _giving_array(name: str) -> Any:
    return _like_scipys(name, lambda self, *args, **kwargs: run(name, (self._quaternions, *args), kwargs))


def _giving_rotation(name: str) -> Any:
    return _like_scipys(name, lambda self, *args, **kwargs: _holding(run(name, (self._quaternions, *args), kwargs)))


class _RotationType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        # SciPy's own classes, such as its splines, return its own rotations.
        return isinstance(instance, _SciPys) if cls is Rotation else super().__instancecheck__(instance)


class Rotation(_SciPys, metaclass=_RotationType):  # type: ignore[misc, valid-type]
    """SciPy's `Rotation`, with derivatives. The two can be mixed."""

    __module__ = "minipy.scipy.spatial.transform"
    _quaternions: AnyArray

    def __init__(self, quat: ArrayLike, normalize: bool = True, copy: bool = True, **options: bool) -> None:
        self._quaternions = run("__init__", (quat, normalize, True), options)

    @staticmethod
    def from_quat(quat: ArrayLike, **options: bool) -> "Rotation":
        """Return the rotations of some quaternions, which are normalised. The option is `scalar_first`."""
        return Rotation(quat, **options)

    from_matrix = _constructor("from_matrix")
    from_rotvec = _constructor("from_rotvec")
    from_euler = _constructor("from_euler")
    from_davenport = _constructor("from_davenport")
    from_mrp = _constructor("from_mrp")
    identity = _constant("identity")
    random = _constant("random")
    create_group = _constant("create_group")
    as_quat = _giving_array("as_quat")
    as_matrix = _giving_array("as_matrix")
    as_rotvec = _giving_array("as_rotvec")
    as_euler = _giving_array("as_euler")
    as_davenport = _giving_array("as_davenport")
    as_mrp = _giving_array("as_mrp")
    apply = _giving_array("apply")
    magnitude = _giving_array("magnitude")
    inv = _giving_rotation("inv")
    mean = _giving_rotation("mean")
    __pow__ = _giving_rotation("__pow__")

    @staticmethod
    def concatenate(rotations: "Rotation | Iterable[Rotation]") -> "Rotation":
        """Return several rotations, or stacks of them, as one stack."""
        if isinstance(rotations, _SciPys):
            return _holding(_quaternions_of(rotations).copy())
        return _holding(numpy.concatenate([numpy.atleast_2d(_quaternions_of(r)) for r in rotations]))

    @staticmethod
    def align_vectors(
        a: ArrayLike, b: ArrayLike, weights: ArrayLike | None = None, return_sensitivity: bool = False
    ) -> tuple[Any, ...]:
        """Return the rotation that best turns `b` into `a`, and the root of the sum of its squared errors."""
        quaternions, *rest = run("align_vectors", (a, b, weights, return_sensitivity), {})
        return _holding(quaternions), *rest

    def approx_equal(self, other: "Rotation", atol: float | None = None, degrees: bool = False) -> AnyArray:
        """Tell whether the angle between two rotations is below `atol`."""
        return run("approx_equal", (self._quaternions, _quaternions_of(other), atol, degrees), {})

    def reduce(
        self, left: "Rotation | None" = None, right: "Rotation | None" = None, return_indices: bool = False
    ) -> "Rotation | tuple[Any, ...]":
        """Return the least of the rotations `l * self * r`, for members of the groups `left` and `right`."""
        groups = (None if group is None else _quaternions_of(group) for group in (left, right))
        result = run("reduce", (self._quaternions, *groups, return_indices), {})
        return (_holding(result[0]), *result[1:]) if return_indices else _holding(result)

    def __mul__(self, other: "Rotation") -> "Rotation":
        if not isinstance(other, _SciPys):
            return NotImplemented
        return _holding(run("__mul__", (self._quaternions, _quaternions_of(other)), {}))

    def __rmul__(self, other: "Rotation") -> "Rotation":
        return _holding(_quaternions_of(other)) * self if isinstance(other, _SciPys) else NotImplemented

    @property
    def single(self) -> bool:
        """Whether this is one rotation, and no stack of them."""
        return self._quaternions.ndim == 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the stack."""
        return self._quaternions.shape[:-1]

    def _stack(self) -> AnyArray:
        if self.single:
            raise TypeError("A single rotation has no length, and no members to index.")
        return self._quaternions

    def __len__(self) -> int:
        return len(self._stack())

    def __iter__(self) -> Iterator["Rotation"]:
        return (_holding(row.copy()) for row in self._stack())

    def __getitem__(self, indexer: Key) -> "Rotation":
        return _holding(self._stack()[indexer].copy())  # type: ignore[index]

    def __setitem__(self, indexer: Key, value: "Rotation") -> None:
        self._stack()[indexer] = _quaternions_of(value)  # type: ignore[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._quaternions, False)

    def __repr__(self) -> str:
        return repr(self._as_scipys())

    def _as_scipys(self) -> transform.Rotation:
        return _SciPys(numpy.array(convert.plain(self._quaternions)), normalize=False)

    def __getattr__(self, name: str) -> Any:
        # SciPy's own code reads private attributes of the rotations that it is given.
        if name not in ("_quat", "_single", "_xp", "_backend"):
            raise AttributeError(f"A Rotation has no attribute {name!r}.")
        if tape.is_tracked(self._quaternions):
            raise no_derivative("This use of a Rotation by SciPy", user_line())
        return getattr(self._as_scipys(), name)


class Slerp:
    """SciPy's `Slerp`, with derivatives in the rotations and in both sets of times."""

    __module__ = "minipy.scipy.spatial.transform"

    def __init__(self, times: ArrayLike, rotations: Rotation) -> None:
        keys, self.times = _holding(_quaternions_of(rotations)), convert.array(times, float)
        if len(keys.shape) != 1 or len(keys) < 2 or self.times.shape != keys.shape:
            raise ValueError("Slerp needs a sequence of two rotations or more, and a time for each.")
        self.timedelta = numpy.diff(self.times)
        if (self.timedelta <= 0).any():
            raise ValueError("The times must rise strictly.")
        self.rotations = keys[:-1]
        self.rotvecs = (self.rotations.inv() * keys[1:]).as_rotvec()

    def __call__(self, times: ArrayLike) -> Rotation:
        """Return the rotations at these times."""
        t = convert.array(times, float)
        if t.ndim > 1 or not ((t >= self.times[0]) & (t <= self.times[-1])).all():
            raise ValueError("The times must be a number or a vector, within the range of the key times.")
        k = numpy.maximum(numpy.searchsorted(self.times, t) - 1, 0)
        share = (t - self.times[k]) / self.timedelta[k]
        return self.rotations[k] * Rotation.from_rotvec(self.rotvecs[k] * share[..., None])
