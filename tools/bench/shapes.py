"""Lone matrix products, convolutions and attentions of random shapes, against eager."""

import math
import random
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, randn

from bench.engines import ENGINES
from bench.measure import require_same, time_passes

SHAPES = 100
ROUNDS = 5
SECONDS_PER_TURN = 0.004
MOST_PRODUCTS = 2e9
DTYPES = [torch.float32] * 4 + [torch.float64, torch.bfloat16]

#: A description, the function, its arguments, and its number of multiplications.
Case = tuple[str, Callable[..., Tensor], tuple[Tensor, ...], float]


def _size(rng: random.Random, most: int) -> int:
    """Evenly spread on a log scale. Half of the larger ones are round numbers."""
    size = round(math.exp(rng.uniform(0, math.log(most))))
    return size if size < 32 or rng.random() < 0.5 else round(size / 32) * 32


def _matmul(rng: random.Random) -> Case:
    m, n, k = (_size(rng, 4096) for _ in range(3))
    form = rng.choice(["a @ b", "a @ b.T", "a.T @ b", "linear", "batched", "broadcast"])
    batch = rng.randint(2, 24) if form in ("batched", "broadcast") else 1
    name, products = f"{form} {batch}x{m}x{n}x{k}", batch * m * n * k
    if products > MOST_PRODUCTS:
        return _matmul(rng)
    if form == "linear":
        return name, F.linear, (randn(m, k), randn(n, k), randn(n)), products
    a = randn(k, m).T if form == "a.T @ b" else randn(batch, m, k).squeeze(0)
    b = randn(n, k).T if form == "a @ b.T" else randn(k, n)
    return name, torch.matmul, (a, randn(batch, k, n) if form == "batched" else b), products


def _convolution(rng: random.Random) -> Case:
    axes, batch = rng.choice([1, 2, 2, 2]), rng.choice([1, 1, 2, 8])
    taps, stride = rng.choice([1, 1, 3, 3, 5, 7]), rng.choice([1, 1, 2])
    side = taps + _size(rng, 128 if axes == 2 else 4096)
    channels, filters = _size(rng, 512), _size(rng, 512)
    groups = rng.choice([1, 1, 1, rng.choice([2, 4, 32]), channels])
    channels, filters = (-(-count // groups) for count in (channels, filters))
    filters = 1 if channels == 1 and groups > 1 else filters
    products = batch * groups * channels * filters * (side * taps / stride) ** axes
    if products > MOST_PRODUCTS:
        return _convolution(rng)
    x = randn(batch, groups * channels, *[side] * axes)
    weight = randn(groups * filters, channels, *[taps] * axes)
    name = f"conv {list(x.shape)} * {list(weight.shape)} / {stride}"
    if axes == 2 and rng.random() < 0.25:
        x, name = x.contiguous(memory_format=torch.channels_last), name + " channels last"
    convolve = F.conv2d if axes == 2 else F.conv1d
    function = partial(convolve, stride=stride, padding=taps // 2, groups=groups)
    return name, function, (x, weight, randn(len(weight))), products


def _attention(rng: random.Random) -> Case:
    batch, heads, members = rng.choice([1, 1, 2, 4]), rng.randint(1, 12), rng.choice([1, 1, 4])
    keys, features = _size(rng, 2048), rng.choice([16, 32, 40, 64, 64, 128])
    form = rng.choice(["plain", "causal", "masked", "one query"])
    queries = {"one query": 1, "causal": keys}.get(form, _size(rng, 1024))
    products = 2 * batch * heads * members * queries * keys * features
    if products > MOST_PRODUCTS:
        return _attention(rng)
    q = randn(batch, heads * members, queries, features)
    k, v = randn(2, batch, heads, keys, features)
    masks = (torch.rand(queries, keys) < 0.8,) if form == "masked" else ()
    function = partial(
        F.scaled_dot_product_attention, is_causal=form == "causal", enable_gqa=members > 1
    )
    return f"{form} {list(q.shape)} {list(k.shape)}", function, (q, k, v, *masks), products


FAMILIES = {"matmul": _matmul, "convolution": _convolution, "attention": _attention}


def _speed_up(eager: Callable[..., Any], compiled: Callable[..., Any], arguments: Any) -> float:
    passes = max(2, round(SECONDS_PER_TURN / time_passes(eager, [arguments], 2)))
    rounds = [
        [time_passes(function, [arguments], passes) for function in (eager, compiled)]
        for _ in range(ROUNDS)
    ]
    return statistics.median(r[0] for r in rounds) / statistics.median(r[1] for r in rounds)


def _measure(family: str, seed: int) -> tuple[str, list[float]]:
    rng = random.Random(f"{family} {seed}")
    name, function, arguments, _ = FAMILIES[family](rng)
    dtype = rng.choice(DTYPES)
    arguments = tuple(x.to(dtype) if x.is_floating_point() else x for x in arguments)
    compiled = ENGINES["native"].compile(lambda *given: function(*given), dynamic=False)
    compiled(*arguments)
    require_same(name, compiled(*arguments), function(*arguments))
    speed_ups = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        speed_ups.append(_speed_up(function, compiled, arguments))
    return f"{name} {dtype}", speed_ups


def main(first_seed: int) -> None:
    torch.set_grad_enabled(False)
    for family in FAMILIES:
        results = [_measure(family, first_seed + seed) for seed in range(SHAPES)]
        for index, threads in enumerate(("1 thread", "2 threads")):
            ranked = sorted((speed_ups[index], name) for name, speed_ups in results)
            mean = statistics.geometric_mean(speed_up for speed_up, _ in ranked)
            print(f"{family}, {threads}: {mean:.2f}x eager on geometric mean. The worst:")
            for speed_up, name in ranked[:3]:
                print(f"  {speed_up:.2f}x  {name}", flush=True)
    ENGINES["native"].audit()
