"""Networks with squares for activations, with random weights."""

import numpy as np

from graphs import Graph

# For graphs.random_inputs.
HE = {"protocol": "he", "input_range": [-3, 3]}


def square(g, x):
    return g.node("Mul", x, x) if g.rng.integers(2) else g.node("Pow", x, 2.0)


def mnist_network():
    g = Graph([1, 28, 28])
    y = square(g, g.conv(g.x, 1, 5, (5, 5), strides=[2, 2]))
    y = square(g, g.conv(y, 5, 50, (5, 5), strides=[2, 2]))
    return g.model(g.dense(g.node("Flatten", y), 800, 10))


def cifar_network():
    g = Graph([3, 32, 32])
    y = g.x
    for channels, filters in [(3, 32), (32, 64), (64, 128)]:
        y = square(g, g.conv(y, channels, filters, pads=[1] * 4))
        y = g.node("AveragePool", y, kernel_shape=[2, 2], strides=[2, 2])
    return g.model(g.dense(g.dense(g.node("Flatten", y), 2048, 256), 256, 10))


def random_network(seed, size=8, most_squares=4):
    """Convolutions, pools, norms, shifts and squares in any order, then maybe dense layers."""
    rng = np.random.default_rng(seed)
    channels, squares = int(rng.integers(1, 4)), 0
    g = Graph([channels, size, size], seed=seed)
    y = g.x
    for block in rng.choice(["conv", "conv", "conv", "pool", "norm", "shift"], rng.integers(2, 6)):
        stride = 1 + (size > 3 and int(rng.integers(2)))
        window = {"strides": [stride] * 2, "pads": [1] * 4}
        if block == "conv":
            group = int(rng.choice([1, channels]))
            filters = group * int(rng.integers(1, 6 // group + 1))
            y, channels = g.conv(y, channels, filters, group=group, **window), filters
        elif block == "pool":
            padding = int(rng.integers(2))
            y = g.node("AveragePool", y, kernel_shape=[3, 3], count_include_pad=padding, **window)
        elif block == "norm":
            y = g.batch_norm(y, channels)
        else:
            y = g.node("Add", y, g.random(channels, 1, size))
        if block in ("conv", "pool"):
            size = (size - 1) // stride + 1
        if squares < most_squares and rng.integers(3):
            y, squares = square(g, y), squares + 1
    if rng.integers(4):
        y = g.dense(g.node("Flatten", y), channels * size * size, 6)
        if rng.integers(2):
            y = g.dense(square(g, y) if squares < most_squares else y, 6, 3)
    return g.model(y)
