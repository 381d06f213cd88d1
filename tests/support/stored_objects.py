"""The objects in `data/objects-v1.pickle`, and how each is used.

Release 0.1.0 wrote that file on NumPy 1.26, as `{name: (pickle of make(), use(make()) as lists)}`. It must open
forever, so it is never rewritten, and this module keeps its name and the names that it defines.
"""

import numpy

import minipy
import minipy.numpy as np
from minipy import core, extend, kernels, nn
from minipy.nn import modules
from minipy.nn.model_builder import Layer, Model, Sequential, Updater

X = numpy.array([[0.3, 0.8, 0.1], [0.6, 0.2, 0.9]])
IMAGES = numpy.cos(numpy.arange(32.0)).reshape(2, 1, 4, 4)
LABELS = numpy.array([1, 0])


def loss(x):
    return np.sum(np.sin(x) * x)


def loss_and_double(x):
    return loss(x), 2 * x


@minipy.customop("numpy")
def halve(x):
    return x / 2


@extend.primitive
def triple(x):
    return 3 * x


class Gain(Layer):
    def __init__(self):
        super().__init__(params=("gamma",))

    def param_shapes(self, input_shape):
        return {self.gamma: input_shape[1:]}

    def forward(self, x):
        return x * self._get_param(self.gamma)


class Net(Model):
    def __init__(self):
        super().__init__(loss="softmax_loss")
        self.hidden = Sequential(modules.FullyConnected(num_hidden=4), modules.BatchNorm(), Gain(), modules.Tanh())
        self.scores = modules.FullyConnected(num_hidden=2)

    def forward(self, data, mode="training"):
        return self.scores(self.hidden(data))


def train(updater, model):
    value = model(X, labels=LABELS)
    updater(model.backward())
    return value


def in_training():
    model = Net()
    updater = Updater(model, update_rule="adam", learning_rate=0.05)
    train(updater, model)
    return updater, model


def called(make, *inputs):
    """Return a row for something that has been called once: a layer then has parameters, and `jit` a program."""

    def made():
        function = make()
        function(*inputs)
        return function

    return made, lambda function: function(*inputs)


def after(step, x):
    step(x)
    return x


def scipy():
    return minipy.scipy


def draw(generator):
    return generator.normal(size=3)


def described(x):
    return [x, x.shape, x.dtype.num, isinstance(x, minipy.array.Array)]


def on_x(function):
    return function(X)


def slope(function):
    return minipy.value_and_grad(lambda x: np.sum(function(x)))(X)


def batches(iterator):
    return [[batch.data, batch.label, batch.pad] for batch in iterator]


def rows():
    return nn.io.NDArrayIter(np.arange(14.0).reshape(7, 2), numpy.arange(7), batch_size=2, shuffle=True)


SCALE = "MINIPY_KERNEL void scale(int64_t n, double* x) { parfor(n, [&](int64_t i) { x[i] *= 2; }); }"
TRANSFORMS = "grad value_and_grad elementwise_grad jacobian hessian deriv".split()

OBJECTS = {
    "array": (lambda: np.array(X).T, described),
    "integers": (lambda: np.arange(6, dtype="int16")[::2], described),
    "scalar": (lambda: np.sum(np.array(X, "float32")), described),
    "array class": (lambda: np.ndarray, lambda kind: isinstance(np.ones(1), kind)),
    "scalar class": (lambda: np.float32, lambda kind: described(kind(0.5))),
    "polynomial": (lambda: np.polynomial.Chebyshev([1.0, 2.0, 3.0]), slope),
    "poly1d": (lambda: np.poly1d([1.0, 2.0, 3.0]), slope),
    "Generator": (lambda: after(draw, np.random.default_rng(1)), draw),
    "RandomState": (lambda: after(draw, np.random.RandomState(1)), draw),
    "default_rng": (lambda: np.random.default_rng, lambda make: draw(make(2))),
    "random function": (lambda: np.random.normal, lambda normal: normal(X, 0)),
    "function": (lambda: np.mean, slope),
    "linalg function": (lambda: np.linalg.norm, slope),
    "fft function": (lambda: np.fft.fftshift, slope),
    "MinPy's function": (lambda: np.sigmoid, slope),
    "ufunc": (lambda: np.tanh, slope),
    "ufunc method": (lambda: np.multiply.reduce, slope),
    "vectorize": (lambda: np.vectorize(loss), slope),
    "scipy ufunc": (lambda: scipy().special.erfinv, slope),
    "scipy function": (lambda: scipy().special.logsumexp, slope),
    "scipy distribution": (lambda: scipy().stats.norm, lambda family: slope(family.logpdf)),
    "scipy frozen": (lambda: scipy().stats.gamma(2.0, scale=np.array(3.0)), lambda frozen: slope(frozen.logpdf)),
    "scipy discrete": (lambda: scipy().stats.poisson(2.0), lambda frozen: frozen.logpmf(LABELS)),
    "scipy multivariate": (lambda: scipy().stats.multivariate_normal(X[0]), lambda frozen: slope(frozen.logpdf)),
    **{name: (lambda name=name: getattr(minipy, name)(loss), on_x) for name in TRANSFORMS},
    "grad_and_aux": (lambda: minipy.grad_and_aux(loss_and_double), on_x),
    "grad of grad": (lambda: minipy.grad(minipy.grad(loss), argnum=0), on_x),
    "hessian_vector_product": (lambda: minipy.hessian_vector_product(loss), lambda f: f(X, X)),
    "make_vjp": (lambda: minipy.make_vjp(loss), lambda f: f(X)[0](2.0)),
    "make_jvp": (lambda: minipy.make_jvp(loss), lambda f: f(X)(X)),
    "core.grad": (lambda: core.grad(loss), on_x),
    "core.grad_and_loss": (lambda: core.grad_and_loss(loss), on_x),
    "grad itself": (lambda: minipy.grad, lambda grad: grad(loss)(X)),
    "stop_gradient": (lambda: minipy.stop_gradient, on_x),
    "checkpoint itself": (lambda: minipy.checkpoint, lambda checkpoint: slope(checkpoint(loss))),
    "jit": called(lambda: minipy.jit(loss), X),
    "jit of grad": (lambda: minipy.jit(minipy.value_and_grad(loss)), on_x),
    "customop": (lambda: halve, on_x),
    "primitive": (lambda: triple, on_x),
    "defvjp": (lambda: extend.defvjp, lambda function: function is extend.defvjp),
    "kernel": (lambda: kernels.build(SCALE).scale, lambda scale: after(lambda x: scale(6, x), np.array(X))),
    "BuildError": (lambda: kernels.BuildError("no"), lambda error: isinstance(error, kernels.BuildError)),
    "policy": (minipy.get_global_policy, lambda policy: isinstance(policy, minipy.dispatch.policy.AutoPolicy)),
    "context": (minipy.cpu, lambda context: context == minipy.cpu()),
    "iterator": (lambda: after(next, rows()), batches),
    "batch": (lambda: next(rows()), lambda batch: batches([batch])),
    "FullyConnected": called(lambda: modules.FullyConnected(num_hidden=2), X),
    "Convolution": called(lambda: modules.Convolution(kernel=(3, 3), num_filter=2), IMAGES),
    "Pooling": called(lambda: modules.Pooling(kernel=(2, 2), pool_type="max"), IMAGES),
    "BatchNorm": called(modules.BatchNorm, X),
    "Embedding": called(lambda: modules.Embedding(input_dim=2, output_dim=3), LABELS),
    "RNN": called(lambda: modules.RNN(2, "tanh"), X, None),
    "LSTM": called(lambda: modules.LSTM(2, "tanh"), X, None, None),
    "Variable": called(lambda: modules.Variable((2,))),
    "Dropout": called(lambda: after(modules.Dropout.inference, modules.Dropout(0.25)), X),
    "reshaping": called(
        lambda: Sequential(modules.BatchFlatten(), modules.BatchReshape((8, 2)), modules.Flatten()), IMAGES
    ),
    "arithmetic": called(lambda: (modules.ReLU() + modules.Logistic()) * modules.Tanh() - modules.Identity(), X),
    "Reshape": called(lambda: modules.Reshape((3, 2)), X),
    "new model": (Net, lambda model: model.forward(X, "inference").shape),
    "model in training": (in_training, lambda pair: [train(*pair) for _ in range(3)]),
}
