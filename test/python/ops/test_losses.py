"""Loss functions against eager."""

import harness
import pytest
import torch
import torch.nn.functional as F
from samples import FLOATS, INF, over, random

REDUCTIONS = ["none", "mean", "sum"]


def regression_losses(x, target, reduction):
    chance, truth = x.sigmoid(), target.sigmoid()
    return (
        F.mse_loss(x, target, reduction=reduction),
        F.smooth_l1_loss(x, target, reduction=reduction, beta=0.5),
        F.huber_loss(x, target, reduction=reduction, delta=2.0),
        F.binary_cross_entropy(chance, truth, chance, reduction=reduction),
        F.binary_cross_entropy_with_logits(x, truth, reduction=reduction),
        F.binary_cross_entropy_with_logits(x, truth, truth, pos_weight=chance, reduction=reduction),
    )


def class_losses(x, target, weight, reduction):
    return (
        F.cross_entropy(x, target, reduction=reduction),
        F.nll_loss(x, target, weight, ignore_index=1, reduction=reduction),
    )


@pytest.mark.parametrize("shape", [(), (0, 3), (4, 19)], ids=str)
def test_regression(shape):
    def fn(x, target):
        return [regression_losses(x, target, reduction) for reduction in REDUCTIONS]

    harness.check(fn, lambda k: (random(*shape), random(*shape)))


@over(FLOATS[1:])
def test_other_types(dtype):
    def fn(x, target, labels):
        return *regression_losses(x, target, "mean"), *class_losses(x, labels, x[0].abs(), "mean")

    def make(k):
        return random(9, 5, dtype=dtype), random(9, 5, dtype=dtype), torch.randint(5, (9,))

    # Eager rounds each step of these to a half type.
    harness.check(fn, make, **({} if dtype == torch.float64 else {"rtol": 3e-2, "atol": 1e-2}))


@pytest.mark.parametrize("shape", [(5,), (21, 5), (2, 5, 7), (2, 5, 3, 4)], ids=str)
def test_classification(shape):
    def fn(x, target, weight):
        return [class_losses(x, target, weight, reduction) for reduction in REDUCTIONS]

    samples = shape[:1] + shape[2:] if len(shape) > 1 else ()
    harness.check(fn, lambda k: (random(*shape), torch.randint(5, samples), torch.rand(5)))


def test_ignored_and_bad_targets():
    targets = [[0, 1, 2], [-100, 1, 0], [-100] * 3, [0, 4, 1], [0, -1, 1], [3, 3, 3]]

    def make(k):
        x = random(3, 4)
        x[0, 0] = -INF
        return x, torch.tensor(targets[k])

    harness.check(lambda x, target: F.cross_entropy(x, target), make, calls=len(targets))


def test_probabilities_at_and_past_the_ends():
    def make(k):
        return torch.tensor([0.0, 1.0, 0.0, 1.5 if k == 2 else 1.0]), torch.tensor([0.0, 0, 1, 1])

    harness.check(lambda x, t: F.binary_cross_entropy(x, t, reduction="none"), make, calls=4)


def test_symbolic_sizes():
    def fn(x, target, labels):
        return *regression_losses(x, target, "mean"), *class_losses(x, labels, x[0].abs(), "mean")

    def make(k):
        return random(9 + k, 5 + k), random(9 + k, 5 + k), torch.randint(5, (9 + k,))

    harness.check(fn, make, dynamic=True)
