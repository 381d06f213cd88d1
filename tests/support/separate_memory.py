"""An engine for tests: NumPy again, on buffers of its own.

It is no stand-in for CuPy. It exercises what minipy does around any engine with strided views and its
own memory (residency, transfers, layouts, writes), on machines that have no card.
"""

import numpy

from minipy.array.storage import owner_of
from minipy.basics import layout
from minipy.dispatch.policy import Policy
from minipy.engines.base import Device
from minipy.engines.strided import StridedEngine


class SeparateMemoryEngine(StridedEngine):
    name = "SeparateMemory"

    def __init__(self):
        super().__init__(Device("gpu", 0), numpy)

    def upload(self, host):
        self.require(host.dtype)
        return numpy.array(host, order="C")

    def download(self, native, host):
        host[...] = native.reshape(host.shape)

    def view(self, buffer, where):
        self.require(where.dtype)
        return layout.window(buffer, where)

    def run(self, call):
        with numpy.errstate(all="ignore"):
            return super().run(call)

    def same_memory(self, a, b):
        return owner_of(a) is owner_of(b)

    def scatter_add(self, target, index, value):
        numpy.add.at(target, index, value)

    def wait(self):
        pass


ENGINE = SeparateMemoryEngine()


class SeparateMemoryPolicy(Policy):
    def engine(self, device):
        return ENGINE
