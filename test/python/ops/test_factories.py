"""Operators that make tensors from sizes and numbers, against eager."""

import harness
import torch
from samples import FLOATS, INTEGERS, over, over_layouts, random


def filled(x):
    return (
        torch.zeros(x.shape, dtype=x.dtype),
        torch.ones(2, 0, dtype=x.dtype),
        torch.full((3,), 2.5, dtype=x.dtype),
        torch.empty(4, dtype=x.dtype).fill_(3),
        torch.scalar_tensor(7, dtype=x.dtype),
        torch.zeros_like(x),
        torch.full_like(x, 5),
        torch.empty_like(x).copy_(x),
        x.new_ones(2, 3),
        x.new_full((), 9),
        torch.eye(3, 5, dtype=x.dtype),
    )


@over([*FLOATS, *INTEGERS, torch.bool])
def test_filled(dtype):
    harness.check(filled, lambda k: (random(3, 7, dtype=dtype),))


@over_layouts
def test_like_follows_the_layout(make):
    harness.check(lambda x: (torch.ones_like(x), torch.full_like(x, 2) + x), lambda k: (make(k),))


@over([torch.float32, torch.float64, torch.int64, torch.int8])
def test_ranges(dtype):
    def fn(x):
        bounds = [(0,), (1,), (37,), (3, 40, 4), (9, -20, -3)]
        ranges = [torch.arange(*bound, dtype=dtype) for bound in bounds]
        if dtype.is_floating_point:
            ranges += [torch.arange(0.5, 3, 0.1, dtype=dtype), torch.arange(0, 4.5, dtype=dtype)]
            ranges += [torch.linspace(-1, 2.5, steps, dtype=dtype) for steps in (0, 1, 2, 37)]
        return x + 1, *ranges

    harness.check(fn, lambda k: (random(3),))


def test_symbolic_sizes_and_numbers():
    def fn(x):
        m, n = x.shape
        ranges = (
            torch.arange(n),
            torch.arange(m, n, 2),
            torch.arange(n, 0, -1),
            torch.arange(0.0, n),
        )
        return *ranges, torch.eye(n, m), torch.full((m, 2), n), x.new_full((n,), 1 / m), *filled(x)

    harness.check(fn, lambda k: (random(3 + k, 11 + 3 * k),), dynamic=True)
