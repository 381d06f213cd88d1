"""A perceptron with batch normalisation and dropout.

python examples/mnist_mlp.py [--jit] [--checkpoint FILE] [--epochs N]
mpiexec -n 2 python examples/mnist_mlp.py
"""

import mnist

from minipy.nn import layers
from minipy.nn.model import ModelBase


class Perceptron(ModelBase):
    def __init__(self, inputs=784, hidden=256, classes=10):
        super().__init__()
        self.add_param("w1", (inputs, hidden)).add_param("b1", (hidden,), init_rule="constant")
        self.add_param("gamma", (hidden,), init_rule="constant", init_config={"value": 1.0})
        self.add_param("beta", (hidden,), init_rule="constant")
        self.add_param("w2", (hidden, classes)).add_param("b2", (classes,), init_rule="constant")
        self.add_aux_param("mean", None).add_aux_param("var", None)

    def forward(self, X, mode):
        p, aux = self.params, self.aux_params
        h = layers.affine(X, p["w1"], p["b1"])
        h, aux["mean"], aux["var"] = layers.batchnorm(
            h, p["gamma"], p["beta"], mode, running_mean=aux["mean"], running_var=aux["var"]
        )
        h = layers.dropout(layers.relu(h), 0.3, mode)
        return layers.affine(h, p["w2"], p["b2"])

    def loss(self, predict, y):
        return layers.softmax_loss(predict, y)


def main(arguments=None):
    settings = {"update_rule": "sgd_momentum", "optim_config": {"learning_rate": 0.05}, "lr_decay": 0.9}
    return mnist.train(Perceptron(), (784,), arguments, epochs=10, **settings)


if __name__ == "__main__":
    main()
