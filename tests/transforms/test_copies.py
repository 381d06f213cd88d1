"""Copies, deep copies and pickles of transformed functions."""

import copy
import pickle

import numpy
import pytest

import minipy
from minipy import checkpoint, core, grad, jit

COPIES = [copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))]

# Each transform, and how to get 2 * stiffness out of it at 2.
TRANSFORMS = [
    *((t, lambda f: f(2.0)) for t in (grad, minipy.elementwise_grad, minipy.jacobian, minipy.deriv, core.grad)),
    *((t, lambda f: f(2.0)) for t in (checkpoint, jit, core.convert_args, core.return_numpy)),
    (minipy.wrap_policy("only_numpy"), lambda f: f(2.0)),
    (minipy.value_and_grad, lambda f: f(2.0)[1]),
    (core.grad_and_loss, lambda f: f(2.0)[0]),
    (minipy.holomorphic_grad, lambda f: f(2.0 + 0j).real),
    (minipy.hessian, lambda f: 2 * f(2.0)),
    (minipy.hessian_vector_product, lambda f: f(2.0, 2.0)),
    (minipy.make_vjp, lambda f: f(2.0)[0](1.0)),
    (minipy.make_jvp, lambda f: f(2.0)(1.0)[1]),
    (minipy.make_hvp, lambda f: f(2.0)[0](2.0)),
    (lambda f: jit(grad(fun=checkpoint(f), argnum=0)), lambda f: f(2.0)),
]


class Spring:
    def __init__(self, transform):
        self.stiffness = 1.0
        self.transformed = transform(self.energy)

    def energy(self, x):
        return 0.5 * self.stiffness * x**2

    pull = grad(energy, 1)
    fast = jit(pull)

    @checkpoint
    def forgetful(self, x):
        return self.energy(x)


@pytest.mark.parametrize("duplicate", COPIES[1:])
@pytest.mark.parametrize(("transform", "use"), TRANSFORMS)
def test_a_copied_model_transforms_its_own_method(duplicate, transform, use):
    spring = Spring(transform)
    assert use(spring.transformed) == 2
    stiffer, alone, shallow = duplicate(spring), duplicate(spring.transformed), copy.copy(spring.transformed)
    stiffer.stiffness, spring.stiffness = 6.0, 3.0
    assert [use(f) for f in (stiffer.transformed, alone, shallow)] == [12, 2, 6]


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize("name", ["pull", "fast", "forgetful"])
def test_a_transformed_method_of_a_class(duplicate, name):
    assert duplicate(getattr(Spring(grad), name))(3.0) == (4.5 if name == "forgetful" else 3)


@jit
@grad
@checkpoint
def slope(x):
    return x**3


@pytest.mark.parametrize("duplicate", COPIES)
def test_stacked_decorators(duplicate):
    assert [duplicate(f)(2.0) for f in (slope, slope.__wrapped__, grad(grad(slope)))] == [12, 12, 6]


@pytest.mark.parametrize("duplicate", COPIES)
def test_methods_of_distributions(duplicate):
    pytest.importorskip("scipy")
    from minipy.scipy import stats

    frozen = stats.norm(1.0, 2.0)
    assert duplicate(grad(frozen.logpdf))(4.0) == duplicate(grad(stats.norm.logpdf))(4.0, 1.0, 2.0) == -0.75
    assert duplicate(frozen.var)() == duplicate(frozen).var() == duplicate(stats.norm.var)(scale=2) == 4
    score = duplicate(grad(stats.multivariate_normal(numpy.zeros(2)).logpdf))
    numpy.testing.assert_allclose(score(numpy.ones(2)), -1)
