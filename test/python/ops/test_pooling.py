"""Max and average pooling against eager."""

import harness
import pytest
import torch
import torch.nn.functional as F
from samples import FLOATS, INF, NAN, over, random


def max_pools(x):
    return (
        F.max_pool2d(x, 2),
        *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        *F.max_pool2d(x, (2, 3), (1, 2), (1, 0), (3, 2), return_indices=True),
    )


def average_pools(x):
    return (
        F.avg_pool2d(x, 2),
        F.avg_pool2d(x, 3, 2, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, (3, 2), 2, 1, count_include_pad=False),
        F.avg_pool2d(x, 2, 3, 1, ceil_mode=True, divisor_override=7),
    )


def adaptive_pools(x):
    return (
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (3, 5)),
        F.adaptive_avg_pool2d(x, (4, 13)),
        *F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
    )


def pools(x):
    return *max_pools(x), *average_pools(x), *adaptive_pools(x)


@over(FLOATS)
def test_padding_loses_to_negative_values(dtype):
    harness.check(pools, lambda k: (-1 - random(2, 3, 8, 10, dtype=dtype).abs(),))


def test_channels_last():
    harness.check(
        pools, lambda k: (random(2, 19, 7, 9).contiguous(memory_format=torch.channels_last),)
    )


def test_integers():
    harness.check(max_pools, lambda k: (random(3, 8, 10, dtype=torch.int8) - 100,))


def test_ties_nan_and_infinities():
    def fn(x):
        return *max_pools(x), *F.adaptive_max_pool2d(x, 3, return_indices=True)

    values = torch.tensor([-INF] * 9 + [1.0, 1.0, INF, NAN])
    harness.check(fn, lambda k: (values[torch.randint(len(values), (3, 8, 10))],))


@pytest.mark.parametrize("rank", [1, 3])
def test_other_ranks(rank):
    names = "max", "avg", "adaptive_max", "adaptive_avg"
    largest, average, adaptive_largest, adaptive_average = (
        getattr(F, f"{name}_pool{rank}d") for name in names
    )

    def fn(x):
        return (
            largest(x, 2),
            *largest(x, 3, 2, 1, return_indices=True),
            average(x, 3, 2, 1, ceil_mode=True),
            *adaptive_largest(x, 2, return_indices=True),
            adaptive_average(x, 3),
        )

    harness.check(fn, lambda k: (random(2, 3, *(7, 4, 6)[:rank]),))


def test_symbolic_sizes():
    def fn(x):
        return (
            *F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (3, 4)),
        )

    harness.check(fn, lambda k: (random(2 + k, 5, 8 + k, 11 + 3 * k),), dynamic=True)
