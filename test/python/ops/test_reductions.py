"""Reductions against eager."""

import harness
import pytest
import torch
from samples import FLOATS, INF, INTEGERS, LAYOUTS, NAN, over, random


def totals(x, dim):
    return x.sum(dim), x.nansum(dim), x.any(dim), x.all(dim), x.count_nonzero(dim)


def extremes(x, dim):
    positions = x.argmax(dim), x.argmin(dim, keepdim=True)
    return x.amax(dim), x.amin(dim), *x.max(dim), *x.min(dim, keepdim=True), *positions


def statistics(x, dim):
    spreads = x.var(dim), x.std(dim, correction=0, keepdim=True), *torch.std_mean(x, dim)
    return x.mean(dim), x.logsumexp(dim), *spreads


def norms(x, dim):
    return [torch.linalg.vector_norm(x, order, dim) for order in (0, 1, 2, 3, INF, -INF)]


@over(FLOATS + INTEGERS)
def test_totals_and_extremes(dtype):
    def fn(x):
        whole = x.sum(), x.max(), x.argmin(), *x.aminmax()
        return *totals(x, (2, 0)), *extremes(x, 1), x.prod(0), *whole

    harness.check(fn, lambda k: (random(2, 7, 19, dtype=dtype),))


def test_booleans():
    def fn(x):
        return x.sum(1), x.sum(1, dtype=torch.bool), x.prod(1), x.any(), x.all(0), *x.max(1)

    harness.check(fn, lambda k: (random(21, 3, dtype=torch.bool),))


@over(FLOATS)
def test_statistics_and_norms(dtype):
    def fn(x):
        return *statistics(x, (0, 2)), *norms(x, -1), *torch.var_mean(x), x.var(1, False)

    harness.check(fn, lambda k: (random(3, 4, 19, dtype=dtype) + 1,))


def test_ties_nan_and_infinities():
    def fn(x):
        return *totals(x, 1), *extremes(x, 1), x.logsumexp(1), x.var(1), *norms(x, 1)

    def make(k):
        x = torch.randint(3, (6, 37)).float()
        x[0] = -INF
        x[1, [k, 30]] = NAN
        x[2, [k + 1, 35]] = INF
        x[3, [4, 36 - k]] = torch.tensor([INF, NAN])
        return (x,)

    harness.check(fn, make)


def test_sum_of_negative_zeros_is_positive():
    def fn(x):
        return [1 / total for total in (x.sum(0), x.sum(1), x.sum(2), x.mean(0), x[0, 0, 0].sum())]

    harness.check(fn, lambda k: (-torch.zeros(1, 2, 40),))


def test_spread_survives_extreme_scales():
    def fn(x):
        return (x + 500).var(1), (x * 1e25).std(1) / 1e25, (x * 1e-25).std(1) * 1e25

    harness.check(fn, lambda k: (random(3, 301),))


def test_dtype_argument_converts_first():
    def fn(x):
        return x.sum(1, dtype=torch.int32), x.mean(dtype=torch.float64), x.int().mean(dtype=x.dtype)

    harness.check(fn, lambda k: (random(3, 21) * 5,))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    def fn(x):
        results = *totals(x, -1), *statistics(x, -1), x.prod(-1)
        return (*results, *extremes(x, -1), x.argmax()) if x.numel() else results

    harness.check(fn, lambda k: (LAYOUTS[layout](k),))


def test_symbolic_sizes():
    def fn(x):
        return *totals(x, 0), *extremes(x, 1), *statistics(x, 1), x.argmax()

    harness.check(fn, lambda k: (random(3 + k, 11 + 13 * k),), dynamic=True)
