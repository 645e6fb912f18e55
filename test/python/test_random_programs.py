"""Random programs agree with eager. LLVMJIT_TEST_SEEDS=first:last runs others than the usual."""

import os

import pytest
import torch
from harness import assert_same, attempt
from random_programs import CALLS, Program
from torch._dynamo.utils import counters

import llvmjit

SEEDS = range(*map(int, os.environ.get("LLVMJIT_TEST_SEEDS", "0:120").split(":")))


def aliasing(tensors):
    """For each tensor: the first that is the same object, the first in its storage, its offset."""
    objects, storages = {}, {}
    return [
        (
            objects.setdefault(id(tensor), number),
            storages.setdefault(tensor.untyped_storage(), number),
            tensor.storage_offset(),
        )
        for number, tensor in enumerate(tensors)
        if isinstance(tensor, torch.Tensor) and tensor.numel()
    ]


def compare(program, compiled):
    eager = program.function()
    for call in range(CALLS):
        observed = []
        for function in (eager, compiled):
            arguments = program.arguments(call)
            results = attempt(function, *arguments)
            observed.append([*arguments, *([results] if isinstance(results, type) else results)])
        expected, actual = observed
        assert_same(actual, expected, f"call {call}", rtol=1e-4, atol=1e-3)
        assert aliasing(actual) == aliasing(expected), f"call {call}: aliasing differs"
    # After a graph break, a written tensor and its view may both be arguments, which falls back.
    assert counters["graph_break"] or not llvmjit.stats()["fallbacks"], "it ran uncompiled"


@pytest.mark.filterwarnings("error:llvmjit")
@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_eager(seed):
    program = Program(seed)
    print(program)
    counters.clear()
    compare(program, torch.compile(program.function(), backend="llvmjit", dynamic=program.dynamic))
