"""Runs a scenario with and without `llvmjit.compile`, and compares all that it observes.

A scenario is a generator function. It takes a decorator, builds its own state, makes calls, and
yields what should be the same either way.
"""

import collections
import functools
import warnings

import torch

import llvmjit


def snapshot(value):
    """Plain data that later changes to `value` leave alone."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.requires_grad, repr(value.tolist())
    if isinstance(value, dict):
        return type(value).__name__, [snapshot(item) for item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value).__name__, [snapshot(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value).__name__, sorted(map(repr, value))
    if type(value).__repr__ is object.__repr__:
        return type(value).__name__, snapshot(getattr(value, "__dict__", None))
    return repr(value)


def attempt(fn, *args, **kwargs):
    try:
        return fn(*args, **kwargs)
    except llvmjit.GraphBreakError:
        raise
    except Exception as error:
        return error


def vector(k, size=3):
    return torch.arange(size, dtype=torch.float32) + k


def agrees(scenario=None, *, fullgraph=False, graphs=None, fallbacks=0):
    """Makes a test of a scenario, which may compile at most `graphs` graphs."""
    if scenario is None:
        return functools.partial(agrees, fullgraph=fullgraph, graphs=graphs, fallbacks=fallbacks)

    def test():
        expected = [snapshot(seen) for seen in scenario(lambda fn: fn)]
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "llvmjit")
            jit = llvmjit.compile(backend="eager", fullgraph=fullgraph)
            actual = [snapshot(seen) for seen in scenario(jit)]
        for number, (seen, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert seen == wanted, f"observation {number}: {seen} is not {wanted}"
        stats = llvmjit.stats()
        assert stats["graph_runs"] > 0, stats
        assert stats["fallbacks"] <= fallbacks, stats
        assert graphs is None or stats["graphs"] <= graphs, stats

    return test
