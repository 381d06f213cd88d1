"""`vmap` and `jvp` of random programs of views, writes and loops. MINIPY_TEST_SEEDS sets how many."""

import os

import loop_programs
import numpy
import pytest
from loop_programs import assert_agree, defined, derivative, rolling
from random_programs import Program

import minipy.numpy as np
from minipy import grad, jit, jvp, vmap

SEEDS = int(os.environ.get("MINIPY_TEST_SEEDS", 40))

pytestmark = pytest.mark.filterwarnings("ignore:The result depends on no")


def stacked(rows):
    return [numpy.stack(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_views_and_writes(seed):
    program = Program(seed)
    examples = [program.other_inputs(k) for k in range(3)]
    if seed % 2:  # the second is shared, so a write makes a batch of it
        examples = [[x, examples[0][1]] for x, _ in examples]
    axes, batches = (0, None if seed % 2 else 0), stacked(examples)
    batches[1] = examples[0][1] if seed % 2 else batches[1]

    def laid_out(*inputs):
        return [np.array(x, order=order) for x, order in zip(inputs, program._orders, strict=True)]

    run, loss = lambda *inputs: program.run(np, *laid_out(*inputs)), lambda *inputs: program.loss(np, laid_out(*inputs))
    values = stacked(program.run(numpy, *(x.copy("K") for x in inputs)) for inputs in examples)
    gradients = stacked(grad(loss, (0, 1))(*inputs) for inputs in examples)
    assert_agree(vmap(run, axes)(*batches), values, program)
    assert_agree(vmap(grad(loss, (0, 1)), axes)(*batches), gradients, program)
    summed = [g if axis == 0 else g.sum(0) for g, axis in zip(gradients, axes, strict=True)]
    assert_agree(grad(vmap(loss, axes), (0, 1))(*batches), summed, program)
    slopes = [sum(numpy.sum(g[k] * x) for g, x in zip(gradients, examples[k], strict=True)) for k in range(3)]
    assert_agree([vmap(lambda *x: jvp(loss, x, x)[1], axes)(*batches)], [slopes], program)
    assert_agree([jvp(vmap(loss, axes), batches, batches)[1]], [slopes], program)
    assert_agree([jvp(loss, examples[0], examples[0])[1]], slopes[:1], program)


@pytest.mark.parametrize("seed", range(SEEDS // 8))
def test_loops_and_branches(seed):
    text = loop_programs.source(seed)
    function = defined(text)
    tolerance = 1e-4 if "h[" in text or "h * 0.5" in text else 1e-8
    compiled = jit(vmap(derivative(function)))
    for call in range(2):
        examples = lambda call=call: [loop_programs.inputs(3 * call + k) for k in range(3)]
        changed, batches = examples(), stacked(examples())
        values = [defined(text, numpy)(*inputs) for inputs in changed]
        if len({tuple(map(numpy.shape, row)) for row in values}) == 1:
            found = [numpy.asarray(x) + 0j for x in (*vmap(function)(*batches), *batches)]
            assert_agree(found, [x + 0j for x in (*stacked(values), *stacked(changed))], text, 1e-5)
        gradients = stacked(derivative(function)(*map(np.array, inputs)) for inputs in examples())
        with rolling():
            assert_agree(compiled(*stacked(examples())), gradients, text, tolerance)
