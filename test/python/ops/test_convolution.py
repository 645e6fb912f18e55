"""Convolutions. Their elements are small integers, so every order of summation is exact."""

import math
import random as python_random

import pytest
import torch
import torch.nn.functional as F
from harness import check
from samples import generated_floats, whole
from torch import nn

CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}


@pytest.mark.parametrize("seed", range(32))
def test_random_convolutions(seed):
    rng = python_random.Random(seed)
    axes, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 3, 20])
    channels, filters = (rng.choice([1, 1, 2, 6] + [17, 48] * (groups < 20)) for _ in range(2))
    taps = [rng.choice([1, 2, 3]) for _ in range(axes)]
    settings = {
        "stride": [rng.choice([1, 1, 2, 3]) for _ in taps],
        "padding": [rng.choice([0, 1, 2]) for _ in taps],
        "dilation": [rng.choice([1, 1, 2]) for _ in taps],
        "groups": groups,
    }
    batch, sides = rng.choice([1, 3]), [rng.randint(9, 90 // axes**2 + 9) for _ in taps]
    is_channels_last, is_dynamic = axes == 2 and rng.random() < 0.5, seed % 4 == 0
    most_products = batch * groups * channels * filters * math.prod(taps + [n + 4 for n in sides])
    dtype = rng.choice(generated_floats(most_products, is_dynamic))

    def make_args(call):
        x = whole(batch, groups * channels, *(side + 5 * call * is_dynamic for side in sides))
        if is_channels_last:
            x = x.contiguous(memory_format=torch.channels_last)
        weights = whole(groups * filters, channels, *taps), whole(groups * filters)
        return x.to(dtype), *(nn.Parameter(w.to(dtype), False) for w in weights)

    convolve = CONVOLUTIONS[axes]
    check(lambda *args: convolve(*args, **settings), make_args, dynamic=is_dynamic)


def test_unbatched_input_and_same_padding():
    check(
        lambda x, w: F.conv2d(x, w, padding="same"), lambda k: (whole(5, 9, 9), whole(7, 5, 3, 3))
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_network_returns_eagers_strides(layout):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                *(nn.Conv2d(24, 96, 1, bias=False), nn.BatchNorm2d(96), nn.Hardswish()),
                *(nn.Conv2d(96, 96, 5, padding=2, groups=96), nn.BatchNorm2d(96), nn.ReLU()),
                nn.Conv2d(96, 24, 3, padding=1, groups=4),
            )

        def forward(self, x):
            return x + self.layers(x)

    net = nn.Sequential(nn.Conv2d(3, 24, 3, stride=2), Block(), Block()).eval()
    with torch.no_grad():
        check(net, lambda k: (torch.randn(2, 3, 31, 29).contiguous(memory_format=layout),))


def test_transposed_convolution_stays_in_the_library():
    check(
        F.conv_transpose2d,
        lambda k: (whole(1, 4, 6, 6), whole(4, 5, 3, 3)),
        library=["aten::convolution"],
    )
