"""A convolutional network that is an MXNet symbol, with a loss from minipy's layers. It needs MXNet.

python examples/mnist_cnn_symbol.py [--checkpoint FILE] [--epochs N]
"""

import mnist

import minipy
from minipy.core import Function
from minipy.nn import layers
from minipy.nn.model import ModelBase

SHAPE = (1, 28, 28)


class SymbolicNet(ModelBase):
    def __init__(self):
        super().__init__()
        sym = minipy.import_mxnet().sym
        net = sym.Variable("X")
        for name, filters in {"conv1": 16, "conv2": 32}.items():
            net = sym.Convolution(net, name=name, kernel=(5, 5), num_filter=filters)
            net = sym.Pooling(net, pool_type="max", kernel=(2, 2), stride=(2, 2))
            net = sym.Activation(net, act_type="relu")
        net = sym.FullyConnected(sym.Flatten(net), name="scores", num_hidden=10)
        self.net = Function(net, input_shapes={"X": (mnist.BATCH, *SHAPE)})
        for name, config in self.net.get_params().items():
            rule = "constant" if name.endswith("bias") else "gaussian"
            self.add_param(name, **config, init_rule=rule, init_config={"stdvar": 0.05})

    def forward(self, X, mode):
        return self.net(X=X, **self.params)

    def loss(self, predict, y):
        return layers.softmax_loss(predict, y)


def main(arguments=None):
    settings = {"update_rule": "adam", "optim_config": {"learning_rate": 0.004}, "lr_decay": 0.8}
    return mnist.train(SymbolicNet(), SHAPE, arguments, epochs=5, **settings)


if __name__ == "__main__":
    main()
