"""Activation functions against eager."""

import harness
import torch
import torch.nn.functional as F
from samples import FLOATS, INTEGERS, over, over_layouts, random, special


def activations(x):
    return (
        x.relu(),
        x.sigmoid(),
        F.relu6(x),
        F.silu(x),
        F.mish(x),
        F.gelu(x, approximate="tanh"),
        F.leaky_relu(x, 0.2),
        F.elu(x, 0.5),
        F.selu(x),
        F.celu(x, 2.0),
        F.hardtanh(x, -0.5, 2.0),
        F.hardsigmoid(x),
        F.hardswish(x),
        F.softplus(x),
        F.softplus(x, 2.0, 5.0),
        F.threshold(x, 0.5, -3.0),
        F.hardshrink(x),
        F.softshrink(x, 1.0),
        F.logsigmoid(x),
    )


@over(FLOATS)
def test_special_and_ordinary_values(dtype):
    harness.check(
        activations, lambda k: (torch.cat([special(dtype), random(51, dtype=dtype) * 3]),)
    )


@over(FLOATS)
def test_gelu_glu_and_prelu(dtype):
    def fn(x, slopes):
        return F.gelu(x), F.glu(x), F.glu(x, 1), F.prelu(x, slopes), F.prelu(x, slopes[:1])

    harness.check(fn, lambda k: (random(3, 4, 10, dtype=dtype) * 2, random(4, dtype=dtype)))


@over(INTEGERS)
def test_integers(dtype):
    def fn(x):
        return x.relu(), x.sigmoid(), F.relu6(x), F.threshold(x, 2, 9)

    harness.check(fn, lambda k: (special(dtype),))


def test_in_place():
    def fn(a, b, c):
        return a.relu_(), F.silu(b, inplace=True), F.hardswish(c, inplace=True)

    harness.check(fn, lambda k: (random(21), random(21), random(21)))


@over_layouts
def test_layouts(make):
    harness.check(lambda x: (x.relu(), F.gelu(x), F.logsigmoid(x)), lambda k: (make(k),))


def test_symbolic_sizes_and_numbers():
    def fn(x):
        slope = 1 / x.shape[0]
        return F.glu(x), F.leaky_relu(x, slope), F.softshrink(x, slope), F.celu(x, slope)

    harness.check(fn, lambda k: (random(3 + k, 10 + 2 * k),), dynamic=True)
