"""Joins, pads and shuffles against eager."""

import harness
import pytest
import torch
import torch.nn.functional as F
from samples import SOME_TYPES, over, over_layouts, random


def joins(x):
    many = [x[..., i : i + 2] for i in range(9)]
    return torch.cat([x, x[:1], x]), torch.cat(many, -1), torch.stack([x, x.flip(0)], 2)


def shuffles(x):
    rolled = x.roll(3), x.roll((-4, 23), (1, 2))
    return *rolled, x.flip(0, 2), x.repeat(2, 1, 1, 3), x.tril(), x.triu(-1), x.tril(2)


def edge_pads(x):
    amounts = [(2, 3), (-1, 2, 3, 0)]
    return [F.pad(x, pad, mode) for mode in ("reflect", "replicate") for pad in amounts]


def replacements(x):
    return (
        x.slice_scatter(x[:, :, :3].flip(0), 2, -8, -2, 2),
        x.slice_scatter(x[:, :-1], 1, 1),
        x.select_scatter(x[:, 0], 1, -2),
    )


@over(SOME_TYPES)
def test_types(dtype):
    def fn(x):
        return *joins(x), *shuffles(x), *replacements(x), F.pad(x, (2, -3, -1, 1), value=1)

    harness.check(fn, lambda k: (random(3, 5, 11, dtype=dtype),))


def test_cat_of_empty_and_mixed_pieces():
    def fn(x, i, nothing):
        return (
            torch.cat([nothing, x[:, :0], x, i, x[:, :1]], -1),
            torch.cat([nothing, nothing]),
            torch.cat([x[:0], x[:0]], 1),
            torch.cat([x]),
        )

    harness.check(fn, lambda k: (random(3, 7), random(3, 2, dtype=torch.int64), random(0)))


@over([torch.float32, torch.uint8])
def test_edge_padding(dtype):
    def fn(x):
        return *edge_pads(x), F.pad(x[None], (1, 2, 0, 1, 2, 1), "reflect")

    harness.check(fn, lambda k: (random(3, 5, 11, dtype=dtype),))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_pixel_shuffles(layout):
    def fn(x):
        return F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 3), torch.cat([x, x * 2], 1)

    harness.check(fn, lambda k: (random(2, 8, 6, 9).contiguous(memory_format=layout),))


@over_layouts
def test_layouts(make):
    def fn(x):
        results = torch.stack([x, -x], -1), x.roll(1), x.flip(-1), x.repeat(2, 1, 3)
        return (*results, F.pad(x, (1, 2), value=3.0), x.triu()) if x.dim() else results

    harness.check(fn, lambda k: (make(k),))


def test_symbolic_sizes():
    def fn(x):
        return *joins(x), *shuffles(x), *edge_pads(x), *replacements(x)

    harness.check(fn, lambda k: (random(3 + k, 7 + k, 11 + 5 * k),), dynamic=True)


def test_symbolic_amounts():
    def fn(x, n):
        return x.roll(n, 1), x.tril(n), F.pad(x, (n, 1)), F.pad(x, (n, 1), "reflect")

    harness.check(fn, lambda k: (random(4, 11), [3, 5, -2, 0][k]), calls=4, dynamic=True)
