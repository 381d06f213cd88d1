import pickle

import numpy
import pytest
from oracle import positive, real, reseed
from scipy.spatial import transform
from scipy_oracle import case, checks

import minipy
from minipy.scipy.spatial.transform import Rotation

reseed(65)
AXES = numpy.array([[0.0, 2.0, 0.0], [1.0, 0.0, 1.0], [-1.0, 0.5, 1.0]])
MATRICES = transform.Rotation.from_rotvec(real(3, 3)).as_matrix()


def of(name, function, *inputs):
    return case(name, lambda sp, *args: function(sp.spatial.transform.Rotation, *args), *inputs)


def forms(r):
    return [r.as_quat(), r.as_quat(True, scalar_first=True), r.as_matrix(), r.as_rotvec(degrees=True), r.as_mrp()]


def slerp(sp, times, v, t):
    path = sp.spatial.transform.Slerp(times, sp.spatial.transform.Rotation.from_rotvec(v))
    return path(t).as_quat(), path(t[0]).as_quat()


def aligned(R, *args):
    rotation, error = R.align_vectors(*args)
    return rotation.as_quat(), error * numpy.ones(1)


CASES = [
    of("quat", lambda R, q: forms(R.from_quat(q, scalar_first=True)), real(3, 4)),
    of("rotvec", lambda R, v: forms(R.from_rotvec(v)), real(3)),
    of("rotvec-zero", lambda R, v: forms(R.from_rotvec(v)), numpy.array([[0, 0, 0], [0.03, 0, 0.05], [0, 0.07, 0]])),
    of("mrp", lambda R, p: R.from_mrp(p).as_quat(), real(2, 3)),
    of(
        "euler", lambda R, a: [R.from_euler(s, a[:, : len(s)], True).as_quat() for s in ("xyz", "ZXZ", "y")], real(2, 3)
    ),
    *(of(f"as-{s}", lambda R, q, s=s: R.from_quat(q).as_euler(s, s == "zxz"), real(2, 4)) for s in ("zxz", "YXZ")),
    of("davenport", lambda R, a: [R.from_davenport(AXES, o, a).as_quat() for o in "ie"], real(3)),
    of("as-davenport", lambda R, q: R.from_quat(q).as_davenport(numpy.eye(3)[[2, 0, 1]], "extrinsic"), real(4)),
    of("matrix", lambda R, m: R.from_matrix(m).as_quat(), MATRICES),
    of("matrix-near", lambda R, m: R.from_matrix(m).as_quat(), MATRICES[0] + real(3, 3) / 20),
    of("matrix-valid", lambda R, m: R.from_matrix(m, assume_valid=True).as_quat(), MATRICES),
    of(
        "apply",
        lambda R, q, x: [R(q).apply(x), R(q[0]).apply(x, inverse=True), R(q).apply(x[0])],
        real(2, 4),
        real(2, 3),
    ),
    of("compose", lambda R, q: [(R(q)[0] * R(q).inv()).as_quat(), R(q).magnitude(), R(q[0]).magnitude()], real(2, 4)),
    of("power", lambda R, q, n: [(R(q) ** k).as_quat() for k in (n[()], 0, 1, -1)], real(3, 4), 0.7),
    of("mean", lambda R, q, w: [R(q).mean(w).as_matrix(), R(q)[:1].mean().as_matrix()], real(3, 4), positive(3)),
    of("join", lambda R, q: R.concatenate([R(q)[1:], R.identity(), *R(q)]).as_quat(), real(2, 4)),
    of("reduce", lambda R, q: R(q).reduce(R.create_group("T"), R.create_group("C3")).as_matrix(), real(2, 4)),
    of("align", aligned, real(4, 3), real(4, 3), positive(4)),
    of("align-one", aligned, real(3), real(3)),
    case("slerp", slerp, [0.0, 1.0, 3.0], real(3, 3), [0.3, 2.0]),
]
INVALID = [
    of("zero", lambda R, q: R.from_quat(q), numpy.zeros(4)),
    of("shape", lambda R, v: R.from_rotvec(v), real(4)),
    of("sequence", lambda R, v: R.from_euler("xxy", v), real(3)),
    of("single", lambda R, q: R(q)[0], real(4)),
    case("range", slerp, [0.0, 1.0], real(2, 3), [2.0]),
]
test_values, test_derivatives, test_errors = checks(CASES, (), INVALID)


def test_it_mixes_with_scipys_own():
    theirs, ours = transform.Rotation.from_rotvec([0, 0, 1.0]), Rotation.from_rotvec([[0, 0, 1.0], [0, 0, 2.0]])
    assert isinstance(theirs, Rotation) and isinstance(ours, transform.Rotation)
    assert float(minipy.grad(lambda t: (theirs * Rotation.from_euler("z", t)).magnitude())(0.5)) == pytest.approx(1)
    assert theirs.approx_equal(ours).tolist() == [True, False]
    assert transform.RotationSpline([0, 1], ours)(0.5).magnitude() == pytest.approx(1.5)
    numpy.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).as_quat(), ours.as_quat())


def test_gimbal_lock_has_no_derivative():
    with pytest.warns(UserWarning), pytest.raises(minipy.NoGradientFuncError, match="gimbal lock"):
        minipy.grad(lambda v: Rotation.from_rotvec(v).as_euler("zxz"))(numpy.zeros(3))
