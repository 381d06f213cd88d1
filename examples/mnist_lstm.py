"""An LSTM that reads each image row by row.

python examples/mnist_lstm.py [--jit] [--checkpoint FILE] [--epochs N]
"""

import mnist

import minipy.numpy as np
from minipy.nn import layers
from minipy.nn.model import ModelBase


class RowReader(ModelBase):
    def __init__(self, inputs=28, hidden=64, classes=10):
        super().__init__()
        self.hidden = hidden
        self.add_param("Wx", (inputs, 4 * hidden)).add_param("Wh", (hidden, 4 * hidden))
        # The forget gate, which is the second of the four, starts open.
        self.add_param("b", (4 * hidden,), init_rule="constant", init_config={"value": np.repeat([0, 1, 0, 0], hidden)})
        self.add_param("Wy", (hidden, classes)).add_param("by", (classes,), init_rule="constant")

    def forward(self, X, mode):
        p = self.params
        h = c = np.zeros((len(X), self.hidden), X.dtype)
        for t in range(X.shape[1]):
            h, c = layers.lstm_step(X[:, t], h, c, p["Wx"], p["Wh"], p["b"])
        return layers.affine(h, p["Wy"], p["by"])

    def loss(self, predict, y):
        return layers.softmax_loss(predict, y)


def main(arguments=None):
    settings = {"update_rule": "rmsprop", "optim_config": {"learning_rate": 0.005}, "lr_decay": 0.85}
    return mnist.train(RowReader(), (28, 28), arguments, epochs=10, **settings)


if __name__ == "__main__":
    main()
