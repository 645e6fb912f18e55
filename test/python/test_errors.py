"""Compiled code raises what eager raises, and leaves behind what eager leaves."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same

import llvmjit

# Long enough to be shared among threads, with the bad element in the last one's part.
LENGTH = 200_000

# A function of a table and integers in [1, 8), and an integer that makes it raise.
FAILURES = {
    "index": (lambda table, n: table[n], 8),
    "negative index": (lambda table, n: table[n], -9),
    "embedding": (lambda table, n: F.embedding(n, table[:, None]), -1),
    "gather": (lambda table, n: table.gather(0, n), 1 << 40),
    "scatter": (lambda table, n: table.scatter(0, n, 1.0), 8),
    "index_put": (lambda table, n: table.index_put_((n,), table[0] * 0), 8),
    "target": (lambda table, n: F.nll_loss(table.expand(LENGTH, 8), n, reduction="none"), 8),
    "floor division": (lambda table, n: 100 // n, 0),
    "remainder": (lambda table, n: 100 % n, 0),
}


def outcome(function, seed, bad):
    torch.manual_seed(seed)
    before, after, table = torch.zeros(3), torch.zeros(3), torch.randn(8)
    integers = torch.randint(1, 8, (LENGTH,))
    if bad is not None:
        integers[-2] = bad
    try:
        result = function(before, after, table, integers)
    except (IndexError, RuntimeError) as error:
        assert bad is not None
        result = type(error), str(error)
    else:
        assert bad is None
    return result, before, after, table, torch.rand(1)


def between_effects(operation):
    def fn(before, after, table, integers):
        before += torch.rand(3)
        result = operation(table, integers)
        after += torch.rand(3)
        return result

    return fn, torch.compile(fn, backend="llvmjit", fullgraph=True)


@pytest.mark.parametrize("name", FAILURES)
def test_error_in_native_code(name):
    operation, bad = FAILURES[name]
    fn, compiled = between_effects(operation)
    for seed, value in enumerate([None, None, bad, None]):
        assert_same(outcome(compiled, seed, value), outcome(fn, seed, value))
    stats = llvmjit.stats()
    assert (stats["graphs"], stats["graph_runs"], stats["fallbacks"]) == (1, 2, 0)


def test_error_in_the_recording_call_does_not_prevent_compiling():
    operation, bad = FAILURES["index"]
    fn, compiled = between_effects(operation)
    for seed, value in enumerate([bad, None, None]):
        assert_same(outcome(compiled, seed, value), outcome(fn, seed, value))
    assert (llvmjit.stats()["graph_runs"], llvmjit.stats()["fallbacks"]) == (1, 0)


@pytest.mark.parametrize("name", ["index", "floor division"])
def test_error_on_another_thread(name):
    operation, bad = FAILURES[name]
    fn, compiled = between_effects(operation)

    def run():
        torch.set_num_threads(3)
        for seed, value in enumerate([None, None, bad]):
            assert_same(outcome(compiled, seed, value), outcome(fn, seed, value))

    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run).result()
    finally:
        torch.set_num_threads(threads)
    assert llvmjit.stats()["graph_runs"] == 1


def test_assertion_on_a_tensor():
    def fn(x):
        assert x.min() >= 0, "negative"
        return x.sqrt()

    compiled = torch.compile(fn, backend="llvmjit")
    for x in torch.rand(2, 5):
        assert_same(compiled(x), x.sqrt())
    assert llvmjit.stats()["graph_runs"] > 0
    # Dynamo makes the statement an operator, unless pytest has rewritten it.
    with pytest.raises((AssertionError, RuntimeError), match="negative"):
        compiled(-torch.ones(5))


def test_error_in_a_library_call():
    def fn(count, matrix):
        count += 1
        return torch.linalg.cholesky(matrix * 2)

    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True)
    count = torch.zeros(())
    for k in (1, 2):
        assert_same(compiled(count, torch.eye(3) * k), fn(torch.zeros(()), torch.eye(3) * k))
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        compiled(count, -torch.eye(3))
    assert count == 3
    assert (llvmjit.stats()["graph_runs"], llvmjit.stats()["fallbacks"]) == (1, 0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_error_leaves_the_blocks_that_it_is_in(mode):
    def fn(x, index):
        with mode(), torch.autocast("cpu"):
            return x[index]

    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True)
    for index in (9, 0, 1, 9):
        with pytest.raises(IndexError) if index == 9 else contextlib.nullcontext():
            compiled(torch.randn(4), torch.tensor([index]))
        assert torch.is_grad_enabled()
        assert not torch.is_autocast_enabled("cpu")
        assert not torch.is_inference_mode_enabled()
    assert llvmjit.stats()["graph_runs"] == 1
