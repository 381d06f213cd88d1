import copy
import operator

import numpy
from oracle import Case, cplx, positive, real, reseed

reseed(31)


def method(name, *calls, x=None):
    """A case that calls one method of an array with each tuple of arguments, and of a scalar with none."""
    case = Case(
        f"ndarray.{name}",
        lambda np, x: (
            [getattr(x, name)(*args) for args in calls] + [getattr(x[0, 0], name)() for args in calls if not args]
        ),
        real(3, 4) if x is None else x,
    )
    case.id = f"ndarray.{name}"
    return case


def in_place(update):
    def function(np, x, y):
        view = x[::-1]
        assert update(view, y) is view
        return x

    return function


def set_shape(np, x):
    y = np.exp(x)
    before = y * y[0]
    y.shape = (-1, 2)
    y[0] = x[0, :2]
    return before, y * y[0]


def set_dtype(np, z):
    y = z * z
    before = np.sin(y)
    y.dtype = y.real.dtype
    return before, y


def set_parts(np, z, x):
    z.real, z.imag = z.imag * x, x
    z.setfield(x[0] ** 2, x.dtype, x.itemsize)
    return z


def resize(np, x):
    grown, shrunk, same = np.exp(x), np.sin(x.T), np.cos(x)
    before = grown * grown
    grown.resize(5, 3, refcheck=False)
    shrunk.resize((2, 2), refcheck=False)
    same.resize(12)
    return before, grown, shrunk, same


def fill(np, x):
    y = x * x
    y[1].fill(x[0, 0])
    return y


def put(np, x):
    x.put([0, 5, 0], x[1, :3] ** 2)
    return x


def itemset(np, x):
    x.itemset(5, x[0, 0] ** 2)
    x.itemset((2, 1), x[0, 1] ** 2)
    return x


def frozen(np, x):
    y = np.exp(x)
    view = y[0]
    y.flags.writeable = False
    view *= x[1]
    y.setflags(write=True)
    y[1] = 0
    return y


def write_when_frozen(np, x):
    x.flags.writeable = False
    x[0] = 1


def resize_when_shared(np, x):
    view = x[0]
    x.resize(20)
    return view


REDUCTIONS = "sum prod mean std var max min cumsum cumprod".split()
ARITHMETIC = "add sub mul truediv mod pow".split()

CASES = [
    *(method(name, (), (1,)) for name in REDUCTIONS),
    method("clip", (-1, 1), (None, 0.5)),
    method("conj", (), x=cplx(2, 2)),
    method("conjugate", (), x=cplx(2, 2)),
    method("copy", (), ("F",)),
    method("astype", (complex,)),
    method("diagonal", (1,)),
    method("trace", (-1,)),
    method("flatten", (), ("F",)),
    method("ravel", (), ("F",)),
    method("reshape", (2, 6), ((-1,),)),
    method("squeeze", (), x=real(1, 3)),
    method("swapaxes", (0, 1)),
    method("transpose", (), (1, 0)),
    method("repeat", (2,), ([1, 0, 2], 0)),
    method("take", ([0, 5, 5],), ([2, 0], 1)),
    method("compress", ([True, False, True], 0)),
    Case("ptp", lambda np, x: x.ptp(0) if numpy.__version__ < "2" else np.ptp(x, 0), real(3, 4)),
    Case("ndarray.round", lambda np, x: (x.round(1) * x, round(x[0], 1) * x), real(3)),
    Case("ndarray.dot", lambda np, x, y: x.dot(y), real(3, 4), cplx(4)),
    Case("ndarray.choose", lambda np, i, x: i.choose([x, x * x]), [0, 1, 1], real(3)),
    Case("ndarray.T ndarray.real ndarray.imag", lambda np, z: (z.T, z.real, z.imag, z[0, 0].imag), cplx(2, 3)),
    Case("ndarray.mT", lambda np, x: x.mT, real(2, 3, 4)),
    Case("ndarray.base", lambda np, x: (x * x)[1:, ::2].base, real(3, 4)),
    Case("ndarray.to_device", lambda np, x: x.to_device(x.device), real(3)),
    Case("ndarray.view", lambda np, x: (x.view(), x.view(np.ndarray), x.view(type=np.ndarray), x[0].view()), real(3)),
    Case("ndarray.view", lambda np, z, x: (z.view(x.dtype), x[:, 1:].view(z.dtype)), cplx(2, 3), real(2, 5)),
    Case("ndarray.getfield", lambda np, z: z.getfield(z.real.dtype, z.real.itemsize), cplx(3)),
    Case("ndarray.setfield ndarray.real ndarray.imag", set_parts, cplx(3), real(3)),
    Case("ndarray.shape", set_shape, real(3, 4)),
    Case("ndarray.dtype", set_dtype, cplx(3)),
    Case("ndarray.resize", resize, real(3, 4)),
    Case("ndarray.fill", fill, real(3, 4)),
    Case("ndarray.put", put, real(3, 4)),
    Case("ndarray.setflags ndarray.flags", frozen, real(2, 3)),
    Case("ndarray.__copy__ ndarray.__deepcopy__", lambda np, x: (copy.copy(x), copy.deepcopy([x, x[0]])), real(3)),
    Case("ndarray.__iter__", lambda np, x: [a * b for a, b in x], real(3, 2)),
    Case("ndarray.__neg__ ndarray.__pos__ ndarray.__abs__", lambda np, z: (-z, +z, abs(z), abs(z[0])), cplx(3)),
    Case(
        " ".join(f"ndarray.__{prefix}{name}__" for name in ARITHMETIC for prefix in ("", "r")),
        lambda np, x, y: [getattr(operator, name)(*pair) for name in ARITHMETIC for pair in ((x, y), (1.7, y))],
        positive(2, 3),
        positive(3),
    ),
    *(Case(f"ndarray.__i{n}__", in_place(getattr(operator, f"i{n}")), positive(2, 3), positive(3)) for n in ARITHMETIC),
    Case("ndarray.__divmod__ ndarray.__rdivmod__", lambda np, x: (divmod(x, 0.7), divmod(5.1, x)), positive(3)),
    Case("ndarray.__matmul__ ndarray.__rmatmul__", lambda np, x: (x @ x.T, [[True, False]] @ x), real(2, 3)),
    Case("ndarray.__imatmul__", in_place(operator.imatmul), real(2, 3), real(3, 3)),
]
if numpy.__version__ < "2":
    CASES += [Case("ndarray.itemset", itemset, real(3, 4)), method("ptp", (), (0,))]

VALUES = [
    Case("ndarray.view", lambda np, x: (x.view(f"i{x.itemsize}"), x[0].view(f"u{x.itemsize}")), real(3)),
    Case("ndarray.byteswap", lambda np, x: (x.byteswap(), x[0].byteswap(), x.byteswap(True) is x, x), [1, 256]),
    Case("ndarray.__floordiv__ ndarray.__ifloordiv__", in_place(operator.ifloordiv), real(2, 3), positive(3)),
    Case("ndarray.all ndarray.any", lambda np, x: (x.all(0), x.any(), x[0, 0].any()), real(2, 2)),
    Case("ndarray.argmax ndarray.argmin ndarray.nonzero", lambda np, x: (x.argmax(), x.argmin(), x.nonzero()), real(3)),
]

INVALID = [
    Case("ndarray.view", lambda np, x: x.view(complex), real(3)),
    Case("ndarray.view", lambda np, x: x.view(type=list), real(3)),
    Case("ndarray.getfield", lambda np, x: x.getfield(x.dtype, 4), real(3)),
    Case("ndarray.mT", lambda np, x: x.mT, real(3)),
    Case("ndarray.to_device", lambda np, x: x.to_device("moon"), real(3)),
    Case("ndarray.shape", lambda np, x: setattr(x, "shape", 5), real(3)),
    Case("ndarray.shape", lambda np, x: setattr(x.T, "shape", 6), real(2, 3)),
    Case("ndarray.flags", write_when_frozen, real(3)),
    Case("ndarray.resize", lambda np, x: x[1:].resize(9), real(3)),
    Case("ndarray.resize", lambda np, x: x[::2].resize(9), real(5)),
    Case("ndarray.resize", resize_when_shared, real(2, 3)),
    Case("ndarray.__imatmul__", lambda np, x: operator.imatmul(x, x), real(3)),
    Case("ndarray.__imatmul__", lambda np, x: operator.imatmul(x, x[:, :1]), real(3, 3)),
    Case("ndarray.__imatmul__", lambda np, x: operator.imatmul(x, 1j * x), real(3, 3)),
    Case("ndarray.__pow__", lambda np, x: pow(x, 2, 3), [4, 5]),
    Case("ndarray.__pow__", lambda np, x: pow(x[0], 2, 3), [4, 5]),
    Case("ndarray.round", lambda np, x: round(x), real(3)),
]
