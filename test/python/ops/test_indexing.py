"""Reads and writes through index tensors against eager."""

import harness
import pytest
import torch
import torch.nn.functional as F
from samples import SOME_TYPES, over, random


def reads(x, rows, grid):
    """`rows` is a vector and `grid` has the rank of `x`. Both hold values from 0 to 2."""
    column = rows[:, None] - 3
    return (
        x[rows],
        x[:, column],
        x[:, column, rows],
        x[rows, :, column],
        x[..., rows.int()],
        x.index_select(1, rows),
        x.index_select(2, rows[0]),
        x.gather(1, grid),
        x.take(column),
        F.embedding(grid, x[0]),
    )


def writes(x, rows, grid):
    slices = x[:, rows].flip(0)
    return (
        x.index_put((rows - 3,), x[0]),
        x.index_put((rows, rows[:, None]), x[1, 1], accumulate=True),
        x.scatter(2, grid, x.flip(1)),
        x.scatter(0, grid, 1),
        x.scatter_add(1, grid, x),
        x.index_add(1, rows, slices),
        x.index_copy(1, rows, slices),
        x.index_fill(2, rows - 3, 1),
    )


def arguments(x):
    return x, torch.randperm(3)[:2], torch.randint(3, (2, 3, 4))


@over(SOME_TYPES)
def test_reads_and_writes(dtype):
    # Whole numbers add up exactly in any order and precision.
    harness.check(
        lambda *args: (*reads(*args), *writes(*args)),
        lambda k: arguments(random(3, 5, 9, dtype=torch.int8).to(dtype)),
    )


def test_strided_source():
    harness.check(reads, lambda k: arguments(random(9, 6, 5).permute(1, 2, 0)[::2]))


def test_symbolic_sizes():
    harness.check(
        lambda *args: (*reads(*args), *writes(*args)),
        lambda k: arguments(random(5 + k, 9 + k, 13 + 4 * k)),
        dynamic=True,
    )


def test_repeated_indices_accumulate():
    def fn(x, index, amounts):
        x.index_add_(0, index, amounts, alpha=2)
        x.index_put_((index,), amounts, accumulate=True)
        return x.scatter_(0, index, 3, reduce="add")

    harness.check(
        fn,
        lambda k: (torch.zeros(5).long(), torch.randint(5, (999,)), random(999, dtype=torch.int64)),
    )


def test_mask_with_one_value():
    def fn(x, y, rows, columns):
        x[x < 0] = 0.5
        y[rows] = -1.0
        y[:, columns] = y[0, 0].clone()
        return x.index_put((rows,), y[1, 1], accumulate=True)

    def make(k):
        return random(4, 7), random(4, 7), random(4, dtype=torch.bool), random(7, dtype=torch.bool)

    harness.check(fn, make)


USES = {
    "index": lambda x, i: x[i],
    "take": lambda x, i: x.take(i),
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(0, i),
    "embedding": lambda x, i: F.embedding(i, x[:, None]),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "scatter": lambda x, i: x.scatter(0, i, 1.0),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "index_fill": lambda x, i: x.index_fill(0, i, 1.0),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_negative_and_bad_indices(use):
    last = [0, 6, -1, 7, -7, -8, 2**32 + 1, 2]
    harness.check(use, lambda k: (random(7), torch.tensor([3, last[k]])), calls=len(last))


def test_empty_selection_is_left_to_libtorch():
    harness.check(
        lambda x, i: (x[i], x + 1),
        lambda k: (random(3, 4), torch.zeros(0).long()),
        library=["aten::index"],
    )
