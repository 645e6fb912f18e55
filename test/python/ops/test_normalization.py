"""Softmax and the normalization layers against eager."""

import harness
import pytest
import torch
import torch.nn.functional as F
from samples import FLOATS, INF, NAN, over, over_layouts, random

# Eager rounds some intermediates of these layers to a half type.
TOLERANCES = {
    torch.float16: {"rtol": 4e-3, "atol": 4e-3},
    torch.bfloat16: {"rtol": 3e-2, "atol": 3e-2},
}


def softmaxes(x, dim):
    return x.softmax(dim), x.log_softmax(dim), torch.ops.aten._safe_softmax(x, dim)


def layers(x, weight, bias):
    last = x.shape[-1:]
    return (
        F.layer_norm(x, last),
        F.layer_norm(x, last, weight, bias),
        F.layer_norm(x, x.shape[1:]),
        F.rms_norm(x, last, weight),
        *torch.native_layer_norm(x, last, None, bias, 0.1),
    )


def channel_layers(x, weight, bias):
    return (
        F.group_norm(x, 2),
        F.group_norm(x, 3, weight, bias),
        F.instance_norm(x, weight=weight),
        F.batch_norm(x, bias, weight.abs(), weight, bias),
        F.batch_norm(x, None, None, training=True),
    )


@over(FLOATS)
def test_softmax(dtype):
    def fn(x):
        return *softmaxes(x, -1), *softmaxes(x, 1), x.softmax(0, dtype=torch.float64)

    harness.check(fn, lambda k: (random(2, 5, 37, dtype=dtype),), **TOLERANCES.get(dtype, {}))


def test_softmax_of_masked_and_invalid_rows():
    def make(k):
        x = random(5, 37) + 200
        x[:3] = -INF
        x[1, k] = 3.0
        x[2, k] = NAN
        x[3, k] = INF
        return (x,)

    harness.check(lambda x: softmaxes(x, 1), make)


@over_layouts
def test_softmax_layouts(make):
    harness.check(lambda x: (x.softmax(0), x.log_softmax(-1)), lambda k: (make(k),))


@over(FLOATS)
def test_layer_norms(dtype):
    def make(k):
        return random(2, 3, 37, dtype=dtype) + k, random(37, dtype=dtype), random(37, dtype=dtype)

    harness.check(layers, make, **TOLERANCES.get(dtype, {}))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@over([torch.float32, torch.bfloat16])
def test_channel_norms(dtype, layout):
    def make(k):
        x = random(2, 6, 5, 7, dtype=dtype).contiguous(memory_format=layout)
        return x, random(6, dtype=dtype), random(6, dtype=dtype)

    harness.check(channel_layers, make, **TOLERANCES.get(dtype, {}))


@pytest.mark.parametrize("shape", [(9, 4), (3, 4, 5, 6)], ids=str)
def test_training_updates_running_statistics(shape):
    def fn(x, mean, variance, weight):
        return torch.native_batch_norm(x, weight, None, mean, variance, True, 0.3, 1e-5)

    harness.check(fn, lambda k: (random(*shape) * 2 + k, random(4), torch.rand(4), random(4)))


def test_symbolic_sizes():
    def fn(x, row, channels):
        return *softmaxes(x, 1), *layers(x, row, row), *channel_layers(x, channels, channels)

    harness.check(
        fn, lambda k: (random(2 + k, 12, 17 + k), random(17 + k), random(12)), dynamic=True
    )
