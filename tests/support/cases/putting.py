import numpy
from numpy import s_
from oracle import Case, cplx, real, reseed

reseed(32)
ROWS = numpy.array([[0, 0], [1, 2], [3, -1]])


def writes(name, action, *inputs):
    """A case whose result is its inputs, after `action` has written to them."""
    case = Case(name, action, *inputs)
    case.function = lambda np, *arrays: (action(np, *arrays), *arrays)[1:]
    return case


def assign(x, key, value):
    x.flat[key] = value


def whole_flat(np, x, y):
    x.flat = y
    x.flat[::5] += x[0, 1]
    y.flat = x.T.flat
    x.flat[1:] = x.flat[:-1]


def whole_flat_overlapping(np, x):
    x.flat = x.T


def iteration(np, x):
    flat = x.T.flat
    first = next(flat)
    state = (flat.index, flat.coords, len(flat), isinstance(flat, np.flatiter))
    return first, state, list(flat), flat.copy(), flat > 0, [*np.ndenumerate(x)], x[0, 0].flat[0]


def walks(np, x, y):
    with np.nditer(x.T, ["multi_index"], ["readwrite"]) as walk:
        for element in walk:
            element[...] = element * y[walk.multi_index[0]]
    walk = np.nditer([x, y, None])
    for a, b, product in walk:
        product[...] = a * b
    rows = [row * 2 for row in np.nditer(x, ["external_loop"], order="F")]
    stepper = np.nditer([y, y[::-1]], op_flags=[["readwrite"], ["readonly"]])
    while not stepper.finished:
        stepper[0] = stepper[0] * stepper[1]
        stepper.iternext()
    cast = [a * b for a, b in np.nditer([y, x[0, 0]], op_dtypes=[None, complex])]
    return x, y, walk.operands[2], rows, cast


def pairs(np, x, y):
    both = np.broadcast(np.broadcast(x, y), 1)
    return both.shape, both.size, both.numiter, [a * b for a, b, _ in both], both.index


CASES = [
    writes("put", lambda np, x, v: np.put(x, [1, 1, 2, -1], v), real(6), real(3)),
    writes("put", lambda np, x, v: (np.put(x.T, [[1], [-12]], v[0]), np.put(x, [1], [])), cplx(3, 4), real(1)),
    writes("put", lambda np, x: (np.put(x, [1, 2, 3], x), np.put(x, np.array([9]), [x[0] ** 2], "clip")), real(6)),
    writes("ndarray.put", lambda np, x, v: x[:, ::2].put([100, -99], v, mode="wrap"), real(3, 4), real(2, 2)),
    writes("put_along_axis", lambda np, x, v: np.put_along_axis(x, ROWS, v, 1), real(3, 4), real(3, 2)),
    writes("put_along_axis", lambda np, x: np.put_along_axis(x, np.argmax(x, 0)[None], x[0, 0], 0), real(3, 4)),
    writes("put_along_axis", lambda np, x, v: np.put_along_axis(x, ROWS[:, 0], v, None), real(3, 4), real(3)),
    writes("putmask", lambda np, x, v: (np.putmask(x.T, x > 0, v), np.putmask(v, v > 0, 2)), real(3, 4), real(5)),
    writes("putmask", lambda np, x: (np.putmask(x, [1, 0, 1, 1], x[::-1]), np.putmask(x, x > 0, [])), real(4)),
    writes("place", lambda np, x, v: (np.place(x.T, x > 0, v), np.place(v, v > 0, x[0, 0])), real(3, 4), real(3)),
    writes("place", lambda np, x: (np.place(x, [0, 1, 1, 0, 1, 1], x), np.place(x, x > 9, [])), real(6)),
    writes("copyto", lambda np, x, v: (np.copyto(x, v), np.copyto(v[1:], v[:-1])), cplx(3, 4), real(4)),
    writes("copyto", lambda np, x, v: np.copyto(x, v[:, None], where=x > 0), real(3, 4), real(3)),
    writes("copyto", lambda np, x: (np.copyto(x, [[x[2], 1, 2]], where=[1, 1, 0]), np.copyto(x[1:2], 3)), real(3)),
    writes("fill_diagonal", lambda np, x, v: np.fill_diagonal(x.T, v), real(3, 4), real(2)),
    writes("fill_diagonal", lambda np, x, v: np.fill_diagonal(x, v, wrap=True), real(7, 2), real(3)),
    writes("fill_diagonal", lambda np, x: np.fill_diagonal(x[1:], x[0, 0] ** 2), real(7, 2)),
    writes("fill_diagonal", lambda np, x, v: np.fill_diagonal(x, v), real(2, 2, 2), real(5)),
    writes("fill_diagonal", lambda np, x: np.fill_diagonal(x, x[0, ::-1]), real(3, 3)),
    Case(
        "ndarray.flat",
        lambda np, x: [
            view.flat[key]
            for view in (x, x.T)
            for key in (-2, s_[1:9:3], s_[::-1], ..., (1,), [[1], [1]], [], x.ravel() > 0, np.argmax(x), np.array([3]))
        ],
        real(3, 4),
    ),
    writes("ndarray.flat", lambda np, x, v: (assign(x, 1, v[0]), assign(x.T, s_[2:9], v)), cplx(3, 4), real(3)),
    writes("ndarray.flat", lambda np, x, v: (assign(x.T, [3, 3, 5], v), assign(v, s_[:], [])), real(3, 4), real(3)),
    writes("ndarray.flat", lambda np, x: assign(x.T, x.ravel() > 0, x[0, 0]), real(3, 4)),
    writes("ndarray.flat", lambda np, x: assign(x, s_[2:], x[:-1]), real(7)),
    writes("ndarray.flat", whole_flat, real(3, 4), real(5)),
    writes("ndarray.flat", whole_flat_overlapping, real(3, 4)),
    Case("ndarray.flat flatiter ndenumerate", iteration, real(2, 3)),
    Case("ndarray.flat", lambda np, x: (np.sum(x.flat), numpy.sin(x.T.flat), np.dot(x.flat, x.flat)), real(2, 3)),
    Case(
        "ndarray.flat",
        lambda np, x: (
            np.array(x.T.flat),
            x.ravel() * x.T.flat,
            np.concatenate([x.flat, x[0].flat]),
            np.array([x.flat]),
        ),
        real(2, 3),
    ),
    writes(
        "ndarray.flat", lambda np, x, v: (v.__setitem__(s_[:], x.T.flat), np.put(x, [1], v.flat)), real(2, 2), real(4)
    ),
    Case("nditer", walks, real(2, 3), real(3)),
    Case("broadcast", pairs, real(2, 1), cplx(3)),
]

VALUES = [
    writes("copyto", lambda np, x, n: np.copyto(n, x, "unsafe"), real(3), numpy.arange(3)),
    writes("put fill_diagonal", lambda np, x, n: (np.put(n, [1], x), np.fill_diagonal(n, 7)), real(3), ROWS),
]

INVALID = [
    Case("put", lambda np, x: np.put(x.T, [6], 1), real(2, 3)),
    Case("put", lambda np, x: np.put(x.T, [-7], 1), real(2, 3)),
    Case("put", lambda np, x: np.put(x, [1], 1j), real(2)),
    Case("put", lambda np, x: np.put(x[:0], [0], 1), real(2)),
    Case("put", lambda np, x: np.put([1.0], [0], x), real(2)),
    Case("put_along_axis", lambda np, x: np.put_along_axis(x, ROWS, 1, 1), real(3, 3)),
    Case("putmask", lambda np, x: np.putmask(x, x > 0, x * 1j), real(2)),
    Case("putmask", lambda np, x: np.putmask(x, [True], 1), real(2)),
    Case("place", lambda np, x: np.place(x, [True, True], []), real(2)),
    Case("copyto", lambda np, x: np.copyto(x, x * 1j), real(2)),
    Case("copyto", lambda np, x: np.copyto(x, 1j), real(2)),
    Case("copyto", lambda np, x: np.copyto(x[1:], x), real(3)),
    Case("copyto", lambda np, x: np.copyto(x, 1, where=numpy.ones((1, 2), bool)), real(2)),
    Case("copyto", lambda np, x: np.copyto(x.diagonal(), 1), real(2, 2)),
    Case("fill_diagonal", lambda np, x: np.fill_diagonal(x, 1), real(2, 2, 3)),
    Case("ndarray.flat", lambda np, x: x.T.flat[6], real(2, 3)),
    Case("ndarray.flat", lambda np, x: x.flat[1, 1], real(2, 3)),
    Case("ndarray.flat", lambda np, x: x.flat[x > 0], real(2, 3)),
    Case("ndarray.flat", lambda np, x: assign(x, 1, x[0]), real(2, 3)),
    Case("ndarray.flat", lambda np, x: assign(x, [9], 1), real(2, 3)),
    Case("nditer", lambda np, x: next(np.nditer(x)).__setitem__(..., 1), real(2)),
    Case("broadcast", lambda np, x: np.broadcast(x, x.T), real(2, 3)),
]
