"""Observers stack, and one can take the place of them all."""

import numpy
import pytest
from oracle import assert_same
from separate_memory import SeparateMemoryPolicy

import minipy
import minipy.numpy as np
from minipy.autodiff.host_call import Exchange, call_on_host
from minipy.compiler.targets.cpu import CpuProgram
from minipy.compiler.tracing.trace import Trace
from minipy.dispatch import scope
from minipy.dispatch.observer import Observer, Stack

pytestmark = pytest.mark.quick

X = numpy.arange(3.0)
HOOKS = [name for name, member in vars(Observer).items() if callable(member) and not name.startswith("_")]


class Listener(Observer):
    def __init__(self, name="", heard=None):
        self.name, self.heard = name, [] if heard is None else heard

    def call(self, primitive, operands, params, out):
        self.heard.append(self.name + primitive.name)

    def write(self, target, value, index, accumulate):
        self.heard.append(self.name + "write")


def under(observer, function, *args, **settings):
    return scope.call(function, args, {}, observer=observer, **settings)


def eventful(x):
    y = np.sin(x) * np.array([1, 2, 3])
    y[0] = 5
    with pytest.raises(ValueError, match="broadcast"):
        y + np.ones(2)
    return np.sum(y) * len(str(np.ones(1))) * float(np.argmax(y) + 1) * call_on_host(len, (y,), {}, Exchange())


def test_the_base_class_changes_nothing():
    expected = 12 * numpy.cos(X) * [0, 2, 3]
    assert_same(under(Observer(), minipy.grad(eventful), X), expected)
    assert_same(under(Observer(), under, Observer(), minipy.grad(eventful), X), expected)


def test_a_stack_passes_on_every_hook():
    assert set(HOOKS) <= set(vars(Stack))


def test_all_hear_each_step_from_the_inside_out():
    heard, x = [], np.array(X)
    under(Listener("outer ", heard), under, Listener("inner ", heard), lambda: np.sin(x).__setitem__(0, 1.0))
    assert heard == ["inner sin", "outer sin", "inner write", "outer write"]


def test_one_observer_and_a_policy_in_place_of_all():
    outer, inner, policy, x = Listener(), Listener(), SeparateMemoryPolicy(), np.array(X)
    under(outer, lambda: np.exp(under(inner, np.sin, x, alone=True, policy=policy)))
    assert (outer.heard, inner.heard) == (["exp"], ["sin"])
    assert [list(calls) for calls in policy.op_stat()["calls"].values()] == [["sin"]]


def test_traces_nest():
    x, traces = np.array(X), []

    def traced(function, *args):
        traces.append(Trace(CpuProgram.abilities(), [x], [], []))
        return under(traces[-1], function, *args)

    assert_same(traced(lambda: np.exp(traced(np.sin, x))), numpy.exp(numpy.sin(X)))
    assert [trace.problem for trace in traces] == [None, None]
    assert [[node.op for node in trace.graph.nodes if node.op] for trace in traces] == [["sin", "exp"], ["sin"]]


def test_an_exception_restores_the_stack():
    def fail_and_go_on():
        with pytest.raises(ZeroDivisionError):
            under(Listener(), lambda: 1 / 0, alone=True)
        return scope.current().observer

    outer = Listener()
    assert under(outer, fail_and_go_on) is outer
    assert scope.current().observer is None
