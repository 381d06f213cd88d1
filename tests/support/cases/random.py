import numpy
from oracle import Case, positive, real, reseed

reseed(32)
COV = numpy.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 0.7]])


def sources(np):
    np.random.seed(5)
    return np.random.default_rng(5), np.random.RandomState(5), np.random


def drawn(name, function, *inputs):
    """A case for each kind of generator. The last draw shows that the stream is where NumPy leaves it."""

    def run(np, *xs):
        return [(function(np, getattr(rng, name), *xs), rng.standard_normal(1)) for rng in sources(np)]

    case = Case(f"random.{name}", run, *inputs)
    case.id = f"{name}:{function.__code__.co_firstlineno}"
    return case


def every_size(np, f, *xs):
    single = [x.ravel()[0] for x in xs]
    return f(*xs), f(*xs, size=(2, 2, 3)), f(*single, 3), f(*single, size=()), np.array(f(*single)), f(*xs, (0, 2, 3))


def normals(np, mean, cov):
    rng, cov = np.random.default_rng(1), cov + cov.T
    return [rng.multivariate_normal(mean, cov, 2, method=method) for method in ("svd", "eigh", "cholesky")]


def shuffled(np, f, x):
    members = [x[0, 0], x[1, 1], x[2, 0] * 2]
    x = x.copy()
    f(x)
    f(x[::2, 1])
    f(members)
    return x, members


def along_axes(np, x, out):
    rng = np.random.default_rng(2)
    rng.shuffle(x, axis=1)
    rng.permuted(x, axis=0, out=x)
    rng.permuted(x, out=out.T)
    picks = rng.choice(x, axis=1), rng.choice(x, (2, 1), False, None, -1, False), rng.permutation(x, 1)
    return x, out, picks, rng.permuted(x), rng.permuted(x.T), rng.permuted(x[::-1, ::2], axis=1)


def filled(np, out):
    rng = np.random.default_rng(3)
    rng.random(out=out[0], dtype=out.dtype)
    rng.standard_normal(None, out.dtype, out[1])
    return out * out[2]


def called(name, *inputs, **options):
    return Case(f"random.{name}", lambda np, *xs: getattr(np.random.default_rng(0), name)(*xs, **options), *inputs)


CASES = [
    *(drawn(name, every_size, real(2, 1), positive(3)) for name in "normal laplace logistic gumbel lognormal".split()),
    *(drawn(name, every_size, positive(2, 3)) for name in ("exponential", "rayleigh")),
    drawn("uniform", every_size, real(2, 1), 3 + positive(3)),
    drawn("triangular", every_size, -positive(3), real(2, 1, low=-0.4, high=0.4), positive(3)),
    drawn("gamma", lambda np, f, scale: (f([0.5, 1, 3], scale), f(2, scale=scale[0], size=2)), positive(3)),
    drawn("normal", lambda np, f, x: (f(scale=x), f([x[0], 1.0]), f(size=2, loc=x)), positive(2)),
    drawn("multivariate_normal", lambda np, f, mean: (f(mean, numpy.eye(3)), f(mean, COV, (2, 1))), real(3)),
    drawn("multivariate_normal", lambda np, f, mean, cov: f(mean, cov + cov.T, tol=1e-4), real(3), COV),
    Case("random.multivariate_normal", normals, real(3), COV),
    drawn("choice", lambda np, f, x: (f(x), f(x, 5), f(x, (), p=[0.25, 0.25, 0.5]), f(x, 2, False)), real(3)),
    drawn("permutation", lambda np, f, x: (f(x), f(x[:, 0]), f([x[0, 0], 1.0, x[1, 1]])), real(5, 2)),
    drawn("shuffle", shuffled, real(5, 2)),
    Case("random.Generator.permuted random.shuffle random.choice", along_axes, real(3, 4), real(4, 3)),
    Case("random.random", filled, real(3, 2)),
]

INVALID = [
    called("normal", real(2), -positive(2)),
    called("normal", real(1, 3), size=3),
    called("normal", real(2), positive(3)),
    called("normal", real(2), bogus=1),
    called("uniform", 0.0, numpy.inf),
    called("gamma", -1.0, 1.0),
    called("triangular", 0.0, 2.0, 1.0),
    called("multivariate_normal", real(2), COV),
    called("multivariate_normal", real(3), -COV, check_valid="raise"),
    called("choice", real(2), size=3, replace=False),
    called("choice", real(0)),
    called("choice", real()),
    called("permutation", real(2), axis=1),
    called("shuffle", real()),
    Case("random.shuffle", lambda np, x: np.random.shuffle(x, axis=0), real(2)),
    Case("random.shuffle", lambda np, x: np.random.shuffle(np.broadcast_to(x, (2, 2))), real(2)),
    Case("random.choice", lambda np, x: np.random.choice(x), real(2, 2)),
    Case("random.Generator.permuted", lambda np, x: np.random.default_rng().permuted(x, out=x[1:]), real(2)),
]
