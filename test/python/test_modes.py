"""Grad mode, autocast, dispatch modes and transforms, set around compiled code or inside it."""

import contextlib
import functools

import pytest
import torch
from harness import assert_same, check, compare
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import llvmjit

bfloat16 = functools.partial(torch.autocast, "cpu", dtype=torch.bfloat16)
MODES = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": bfloat16,
}


def layer(x, weight):
    return (x @ weight).relu() + 1


def operands(k, requires_grad=False):
    return torch.randn(4, 6), torch.randn(6, 3, requires_grad=requires_grad)


@pytest.mark.parametrize("name", MODES)
def test_mode_around_the_call(name):
    with MODES[name]():
        check(layer, lambda k: operands(k, name != "autocast"))


@pytest.mark.parametrize("name", MODES)
def test_mode_inside_the_function(name):
    mode = MODES[name]

    def fn(x, weight):
        with mode():
            y = layer(x, weight)
        return y, x @ x.t()

    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True)
    compare(fn, compiled, lambda k: operands(k, name != "autocast"), calls=3)
    assert llvmjit.stats()["graph_runs"] >= 2
    assert llvmjit.stats()["fallbacks"] == 0
    assert [y.is_inference() for y in compiled(*operands(0))] == [name == "inference_mode", False]
    assert torch.is_grad_enabled()
    assert not torch.is_inference_mode_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_mode_changes_between_calls():
    compiled = torch.compile(layer, backend="llvmjit")
    for k in range(2):
        for mode in (contextlib.nullcontext, *MODES.values()):
            args = operands(k)
            with mode():
                result, expected = compiled(*args), layer(*args)
            assert_same(result, expected)
            assert result.is_inference() == expected.is_inference()
    assert llvmjit.stats()["graph_runs"] == 4


def test_grad_mode_left_changed():
    def fn(x):
        y = x + 1
        torch.set_grad_enabled(False)
        return y * 2

    compiled = torch.compile(fn, backend="llvmjit")
    for _ in range(3):
        x = torch.randn(5)
        with torch.enable_grad():
            assert_same(compiled(x), (x + 1) * 2)
            assert not torch.is_grad_enabled()
    assert llvmjit.stats()["graph_runs"] >= 2


def test_default_dtype():
    compiled = torch.compile(lambda n: n / 3, backend="llvmjit")
    try:
        for k, dtype in enumerate([torch.float32, torch.float64] * 2):
            torch.set_default_dtype(dtype)
            n = torch.arange(5) + k
            assert_same(compiled(n), n / 3)
    finally:
        torch.set_default_dtype(torch.float32)
    assert llvmjit.stats()["graph_runs"] == 2


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **kwargs or {})


def test_dispatch_mode_sees_every_operator():
    compiled = torch.compile(layer, backend="llvmjit")
    for k in range(2):
        compiled(*operands(k))
    args = operands(2)
    with OperatorLog() as expected:
        layer(*args)
    with OperatorLog() as actual:
        result = compiled(*args)
    assert actual.seen == expected.seen
    assert_same(result, layer(*args))
    assert llvmjit.stats()["graph_runs"] == 1


def row_function(row):
    return row.sin() * row.sum()


@pytest.mark.parametrize(
    "fn",
    [
        pytest.param(lambda x: torch.vmap(row_function)(x), id="vmap"),
        pytest.param(lambda x: torch.func.grad(lambda y: y.sin().sum())(x), id="grad"),
        pytest.param(lambda x: torch.func.jvp(row_function, (x,), (x * 2,)), id="jvp"),
    ],
)
def test_transform_inside_runs_uncompiled(fn):
    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True)
    compare(fn, compiled, lambda k: (torch.randn(3, 5),), calls=3)
    assert llvmjit.stats()["fallbacks"] == 3


def test_vmap_around_compiled_code():
    compiled = torch.compile(row_function, backend="llvmjit")
    compare(row_function, compiled, lambda k: (torch.randn(5),), calls=2)
    compare(torch.vmap(row_function), torch.vmap(compiled), lambda k: (torch.randn(3, 5),), calls=2)
    assert llvmjit.stats()["graph_runs"] == 1


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


DIFFERENTIABLE = {
    "plain": layer,
    "checkpoint": lambda x, weight: checkpoint(layer, x, weight, use_reentrant=False) * 2,
    "function": lambda x, weight: layer(x, Reversed.apply(weight)),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    fn = DIFFERENTIABLE[name]
    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True)

    def differentiate(function):
        return lambda x, weight: torch.autograd.grad(function(x, weight).sum(), weight)

    compare(differentiate(fn), differentiate(compiled), lambda k: operands(k, True), calls=3)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@torch.no_grad()
def test_training_constructs_compile_for_inference(name):
    graphs = 2 if name == "checkpoint" else 1
    check(DIFFERENTIABLE[name], lambda k: operands(k, True), graphs=graphs)
