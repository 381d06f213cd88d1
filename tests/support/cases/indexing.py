import collections

import numpy
from numpy import s_
from oracle import Case, cplx, real, reseed

reseed(5)
ROWS, MASK = numpy.array([2, 0, 2, -1]), real(3, 4) > 0
KEYS = [
    *(1, -1, s_[1:], s_[::-1, ::2], s_[..., 1], s_[None, :, None, 1], s_[1, 2, 1], s_[...], s_[()], s_[3:1]),
    *(ROWS, [0, 0], [], range(2), numpy.int64(1), numpy.array(1), s_[:, ROWS], s_[ROWS, ROWS], s_[ROWS[:, None], ROWS]),
    *(s_[ROWS, :, 1], s_[:, ROWS, 1], s_[1, :, [0, 1]], s_[:, [[0], [1]], [0, 1]], s_[None, ROWS, ..., None]),
    *(s_[:, [0, 1], ..., [0, 1]], s_[::-1, [1, 1], None, 0], s_[numpy.array(1), 2, 1], s_[1:, None, ROWS]),
    *(MASK, MASK[:, 0], s_[:, MASK[0]], s_[MASK, 1], s_[..., [True, False]], real(3, 4, 2) > 0, True, False),
    *(s_[[0, 2], [True, False, True, False]], s_[:, True, 1]),
]


def read(key):
    return Case("ndarray.__getitem__", lambda np, x: x[key], real(3, 4, 2))


def assign(key, shape):
    def function(np, x, value):
        x[key] = value
        return x

    return Case("ndarray.__setitem__", function, real(3, 4, 2), real(*shape))


def update(key):
    def function(np, x):
        x[key] *= x[key]
        x[key] += 1
        return x

    return Case("ndarray.__setitem__", function, real(3, 4, 2))


def shuffle(np, x):
    x[1:] = x[:-1]
    x[[2, 0, 1]] = x if numpy.__version__ >= "2" else x.copy()  # NumPy 1 reads what it has just written
    x[:, ::2] = x[:, :2].copy()
    x[x > 1] = 0.5
    x[x < -1] = x[0, 0]
    x[0] = [x[1, 1], 1, 2, x[2, 2]]
    return x


def computed_positions(np, x):
    at = np.argmax(x[0])
    x[1, at] = x[0, at] * x[2, at]
    column = x[:, at]
    column *= 2
    return x, x[0, :at]


def parts(np, z, x):
    z.real[1:] = x[1:] ** 2
    z.imag *= x
    z[0] = x[0]
    return z


def into_constant(np, x):
    table = np.zeros((2, 3))
    table[0, 1:] = x
    table.T[0] = table[0, 1:] * x
    return table


class One:
    def __index__(self):
        return 1


def unusual_keys(np, x):
    pair = collections.namedtuple("Pair", "row column")
    x[One(), :2] = numpy.ma.array([1.0, 2.0], mask=[False, True])
    return x[One()], x[One(), [0, 1]], x[pair(1, 2)], x[pair(0, s_[:])], x[numpy.ma.array([True, False, True])]


def keys_changed_later(np, x, value):
    index, mask = numpy.array([0, 1]), numpy.arange(4) > 1
    picked = x[index], np.take(x, index), x[mask]
    x[index] = value
    np.put(x, index, value * value)
    x[mask] = value[0]
    index[:], mask[:] = 3, False
    return picked, x


CASES = [
    Case("ndarray.__getitem__", unusual_keys, real(3, 4)),
    Case("ndarray.__setitem__", keys_changed_later, real(4), real(2)),
    *map(read, KEYS),
    *(assign(key, numpy.empty((3, 4, 2))[key].shape) for key in KEYS),
    *(assign(key, ()) for key in KEYS[10:]),
    *map(update, KEYS[:20:2]),
    assign(ROWS, (1, 1, 2)),
    assign(s_[:, ROWS], (4, 1)),
    assign(s_[0], (1, 1, 4, 2)),
    Case("ndarray.__setitem__", shuffle, real(3, 4)),
    Case("ndarray.__setitem__", computed_positions, real(3, 4)),
    Case("ndarray.__setitem__", parts, cplx(3), real(3)),
    Case("ndarray.__setitem__", into_constant, real(2)),
    Case("ndarray.__getitem__", lambda np, x: (x[x > 0], x[np.argmax(x, 0), np.arange(4)], list(x[0])), real(3, 4)),
    Case("ndarray.__getitem__", lambda np, x: np.broadcast_to(x, (3, 2))[[0, 2], [1, 1]], cplx(2)),
]

VALUES = [Case("nonzero", lambda np, x: (np.nonzero(x > 0), x.nonzero()), real(3, 4))]

BAD_KEYS = [3, s_[0, 0, 0, 0], [3], [-4], s_[[0, 1], [0, 1, 2]], [0.5], 1.0, MASK.T, s_[..., ...], "a", s_[:, [4], 0]]
INVALID = [
    *map(read, BAD_KEYS),
    *(assign(key, ()) for key in BAD_KEYS),
    assign(s_[0], (3,)),
    Case("ndarray.__setitem__", lambda np, x: x.__setitem__(s_[:], [[x[0], 2]]), real(2)),
    assign(ROWS, (3, 4, 2)),
    assign(s_[0, 0, 0], (2,)),
    Case("ndarray.__setitem__", lambda np, x: x.__setitem__(0, 1j), real(2)),
    Case("ndarray.__setitem__", lambda np, x: x.diagonal().__setitem__(0, 1), real(2, 2)),
    Case("ndarray.__getitem__", lambda np, x: x[:0][[0]], real(2)),
]
