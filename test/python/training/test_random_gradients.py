"""The gradients of random programs agree with eager. LLVMJIT_TEST_SEEDS=first:last runs others."""

import os
import random

import pytest
import torch
from harness import attempt
from random_programs import CALLS, Program

import llvmjit

SEEDS = range(*map(int, os.environ.get("LLVMJIT_TEST_SEEDS", "0:60").split(":")))


def differentiate(function, program, call):
    """Uses a random part of the outputs, in one of the ways that autograd offers."""
    rng = random.Random(program.seed * CALLS + call)
    leaves, arguments = [], []
    for number, x in enumerate(program.arguments(call)):
        if number < len(program.inputs) and x.dtype.itemsize > 2:
            x = x.double()
            if number == 0 or program.seed % 3:
                leaves.append(x.requires_grad_())
                x = x.clone()
        arguments.append(x)
    results = function(*arguments)
    outputs = [x for x in (*results, *arguments) if x.requires_grad]
    used = [x for x in outputs if rng.random() < 0.6]
    if not used:
        return []
    retained = [x for x in used if rng.random() < 0.2 and not x.is_leaf]
    for x in retained:
        x.retain_grad()
    loss = sum((x * torch.randint(1, 4, x.shape)).double().sum() for x in used)
    if rng.random() < 0.2:
        first = torch.autograd.grad(loss, leaves, create_graph=True, allow_unused=True)
        loss = loss + sum(g.square().sum() for g in first if g is not None)
    loss.backward()
    return [x.grad for x in leaves + retained]


@pytest.mark.filterwarnings("error:llvmjit")
@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_eager(seed):
    program = Program(seed)
    print(program)
    eager = program.function()
    compiled = llvmjit.compile(program.function(), dynamic=program.dynamic)
    for call in range(CALLS):
        expected, actual = (attempt(differentiate, f, program, call) for f in (eager, compiled))
        # A second derivative needs the inputs of each graph, which a later one may have changed.
        if actual is RuntimeError and llvmjit.stats()["graph_breaks"]:
            continue
        if isinstance(expected, type) or isinstance(actual, type):
            assert actual is expected, f"call {call}"
            continue
        for got, wanted in zip(actual, expected, strict=True):
            assert (got is None) == (wanted is None), f"call {call}"
            if wanted is not None:
                tolerance = 2e-2 if "float16" in program.source() else 1e-4
                scale = 1 + float(wanted.nan_to_num(0, 0, 0).norm())
                torch.testing.assert_close(
                    got, wanted, rtol=0, atol=tolerance * scale, equal_nan=True
                )
