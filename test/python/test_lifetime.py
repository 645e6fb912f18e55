"""Compiled code keeps nothing of a call alive."""

import contextlib
import gc
import os
import sys
import weakref
from pathlib import Path

import pytest
import torch

import llvmjit


def fn(x, index):
    hidden = (x @ x.t()).softmax(0)
    return hidden[index] + 1, x[1:], x.shape[0] * 1000


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_arguments_and_results_are_freed():
    compiled = torch.compile(fn, backend="llvmjit", dynamic=True)
    for _ in range(3):
        x = torch.randn(6, 9)
        results = compiled(x, torch.tensor([0, 1]))
        storages = [weakref.ref(tensor.untyped_storage()) for tensor in (x, results[0])]
        del x, results
        gc.collect()
        assert [storage() for storage in storages] == [None, None]
    assert llvmjit.stats()["graph_runs"] == 2


def test_weights_are_freed_with_their_model():
    model = torch.nn.Linear(4, 4).requires_grad_(False)
    compiled = torch.compile(model, backend="llvmjit")
    for _ in range(2):
        compiled(torch.randn(3, 4))
    weight = weakref.ref(model.weight)
    del model, compiled
    gc.collect()
    assert weight() is None
    assert llvmjit.stats()["graph_runs"] == 1


@pytest.mark.parametrize("last_index", [1, 999], ids=["returning", "raising"])
def test_memory_is_steady_over_many_calls(last_index):
    compiled = torch.compile(fn, backend="llvmjit", dynamic=True)
    x, index = torch.randn(128, 9), torch.tensor([0, last_index])
    compiled(x, torch.tensor([0, 1]))

    def usage_after(calls):
        for _ in range(calls):
            with contextlib.suppress(IndexError):
                compiled(x, index)
        gc.collect()
        return resident_bytes(), sys.getallocatedblocks(), (sys.getrefcount(x), x._use_count())

    memory, blocks, references = usage_after(200)
    later_memory, later_blocks, later_references = usage_after(2000)
    # One intermediate lost in each call would come to 128 MB, and one object to 2000 blocks.
    assert later_memory - memory < 16 << 20
    assert later_blocks - blocks < 500
    assert later_references == references
    assert llvmjit.stats()["graph_runs"] == (2200 if last_index == 1 else 0)
