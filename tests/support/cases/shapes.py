import numpy
from oracle import Case, cplx, real, reseed

reseed(4)


def windows(np, x):
    return np.lib.stride_tricks.sliding_window_view(x, (2, 2))


def strided(np, x):
    return np.lib.stride_tricks.as_strided(x, (3, 3), (x.itemsize, 2 * x.itemsize))


CASES = [
    Case("reshape", lambda np, x: (np.reshape(x, (4, -1)), x.T.reshape(-1), x[:, ::2].reshape(3, 1, 2)), real(3, 4)),
    Case("reshape", lambda np, x: (np.reshape(x, (2, 6), order="F"), x.T.reshape(6, 2, order="A")), real(3, 4)),
    Case("reshape", lambda np, x: (x[0].reshape(1, 1), np.reshape(x[:1], ()), np.reshape([x[0], 1], (2, 1))), real(2)),
    Case("ravel", lambda np, x: (np.ravel(x), x.T.ravel("K"), x.ravel("F"), x[::-1].flatten()), real(3, 4)),
    Case("transpose", lambda np, x: (np.transpose(x), x.transpose(1, 2, 0), x[0, 0, 0].T), real(2, 3, 4)),
    Case("permute_dims", lambda np, x: np.permute_dims(x, (1, 0)), real(2, 3)),
    Case(
        "matrix_transpose linalg.matrix_transpose",
        lambda np, x: np.linalg.matrix_transpose(np.matrix_transpose(x)),
        real(2, 3),
    ),
    Case(
        "swapaxes moveaxis rollaxis",
        lambda np, x: np.rollaxis(np.moveaxis(np.swapaxes(x, 0, 1), 0, -1), 2),
        real(2, 3, 4),
    ),
    Case(
        "expand_dims squeeze",
        lambda np, x: (np.expand_dims(x, (0, -1)), np.squeeze(x), np.squeeze(x[0, 0])),
        real(1, 3),
    ),
    Case(
        "flip fliplr flipud rot90", lambda np, x: (np.flip(x), np.fliplr(x), np.flipud(x), np.rot90(x, 3)), real(2, 3)
    ),
    Case("broadcast_to", lambda np, x: (np.broadcast_to(x, (2, 3, 4)), np.broadcast_to(x[0, 0], 3)), real(3, 1)),
    Case("broadcast_arrays", lambda np, x, y: np.broadcast_arrays(x, y, 1.0), real(3, 1), real(2)),
    Case(
        "atleast_1d atleast_2d atleast_3d",
        lambda np, x: (np.atleast_1d(x[0]), np.atleast_2d(x, 1.0), np.atleast_3d(x)),
        real(2),
    ),
    Case("diagonal", lambda np, x: (np.diagonal(x), x.diagonal(1, 2, 0)), real(3, 3, 2)),
    Case("linalg.diagonal", lambda np, x: np.linalg.diagonal(x, offset=-1), real(2, 3, 3)),
    Case("split array_split", lambda np, x: (np.split(x, [1, 3], axis=1), np.array_split(x, 2)), real(3, 4)),
    Case("hsplit vsplit dsplit", lambda np, x: (np.hsplit(x, 2), np.vsplit(x, 2), np.dsplit(x, [1])), real(2, 2, 2)),
    Case("unstack", lambda np, x: (np.unstack(x, axis=1), np.unstack(x[0])), real(2, 3)),
    Case("lib.stride_tricks.sliding_window_view", windows, real(3, 4)),
    Case("lib.stride_tricks.as_strided", strided, real(7)),
    Case(
        "concatenate",
        lambda np, x, y: (np.concatenate([x, y, x], -1), np.concatenate((x, [1, 2]), None)),
        real(2, 3),
        cplx(2, 1),
    ),
    Case(
        "concatenate",
        lambda np, x, out: (np.concatenate(x), np.concatenate([x[0], x[1]], out=out)),
        real(2, 3),
        real(6),
    ),
    Case("concat", lambda np, x: np.concat([x, x[:0]]), real(2)),
    Case("stack", lambda np, x: (np.stack([x, 2 * x], -1), np.stack([x[0, 0], 1.0])), real(2, 3)),
    Case(
        "vstack hstack",
        lambda np, x, y: (np.vstack([x, y]), np.hstack([y, y[0], 1]), np.hstack([x, x])),
        real(2, 3),
        real(3),
    ),
    Case("row_stack", lambda np, x: np.row_stack([x, x]), real(3)),
    Case("dstack column_stack", lambda np, x: (np.dstack([x, x]), np.column_stack([x, x[:, 0]])), real(2, 3)),
    Case("append", lambda np, x: (np.append(x, x[0, 0]), np.append(x, x, 0)), real(2, 3)),
    Case(
        "array",
        lambda np, x: (np.array([[x[0], 1], [x[1] * x[0], 0]]), np.array([x, x]), np.array(x, ndmin=2)),
        real(2),
    ),
    Case(
        "asarray asanyarray",
        lambda np, x: (np.asarray(x), np.asanyarray(x[0, 0]), np.asarray(x, complex, "F")),
        real(2, 3),
    ),
    Case(
        "ascontiguousarray asfortranarray", lambda np, x: (np.ascontiguousarray(x.T), np.asfortranarray(x)), real(2, 3)
    ),
    Case("copy", lambda np, x: (np.copy(x.T).ravel("K"), x.T.copy().ravel("K"), x.astype(complex)), real(2, 3)),
    Case("astype", lambda np, x: np.astype(x, complex), real(3)),
    Case(
        "full full_like", lambda np, x: (np.full((2, 3), x), np.full(2, x[0]), np.full_like(x, x[1], shape=4)), real(3)
    ),
]

VALUES = [
    Case("zeros ones", lambda np, x: (np.zeros((2, 3)), np.ones(2, int), np.ones((2, 3), order="F").strides), real(1)),
    Case("zeros_like ones_like", lambda np, x: (np.zeros_like(x), np.ones_like(x.T, bool).strides), real(2, 3)),
    Case("empty empty_like", lambda np, x: (np.empty((2, 3)).shape, np.empty_like(x).dtype), real(2)),
    Case("shape ndim size", lambda np, x: (np.shape(x), np.ndim([x, x]), np.size(x, 0), np.shape(x[0, 0])), real(2, 3)),
    Case("array", lambda np, x: (x.astype(int), x.astype(bool), x[0].astype("float16"), np.array([1, 2])), real(3)),
    Case("concatenate", lambda np, x: np.concatenate([numpy.arange(2), x > 0]), real(2)),
    Case("concatenate append", lambda np, x: (np.concatenate((x, 1.0), None), np.append(x, 1.0)), real(2)),
    Case(
        "concatenate stack",
        lambda np, x: [y.strides for y in (np.concatenate([x.T, x.T[:, :1]], 1), np.stack([x.T, x.T]))],
        real(2, 3),
    ),
    Case("zeros_like", lambda np, x: (np.zeros_like(x, object), np.zeros_like(x, "U2")), real(2)),
]

INVALID = [
    Case("reshape", lambda np, x: x.reshape(4), real(2, 3)),
    Case("reshape", lambda np, x: x.T.reshape(-1, -1), real(2, 3)),
    Case("reshape", lambda np, x: np.reshape(x, 6, order="Z"), real(2, 3)),
    Case("transpose", lambda np, x: x.transpose(0, 0), real(2, 3)),
    Case("squeeze", lambda np, x: np.squeeze(x, 0), real(2, 3)),
    Case("split", lambda np, x: np.split(x, 2), real(3)),
    Case("concatenate", lambda np, x: np.concatenate([x, x.T]), real(2, 3)),
    Case("concatenate", lambda np, x: np.concatenate([x[0], x[1]]), real(2)),
    Case("concatenate", lambda np, x: np.concatenate([x], dtype=int), real(2)),
    Case("stack", lambda np, x: np.stack([x, x.T]), real(2, 3)),
    Case("array", lambda np, x: np.array([x, x[:1]]), real(2)),
    Case("zeros", lambda np, x: np.zeros(-1), real(2)),
    Case("zeros", lambda np, x: np.zeros(2.0), real(2)),
    Case("full", lambda np, x: np.full(3, x), real(2)),
    Case("full", lambda np, x: np.full(True, x[0]), real(2)),
    Case("array", lambda np, x: np.array(x, ndmin=1.5), real(2)),
    Case("array", lambda np, x: np.array([[x[0]]], ndmax=1), real(2)),
    Case("array", lambda np, x: x.astype(int, casting="safe"), real(2)),
]
