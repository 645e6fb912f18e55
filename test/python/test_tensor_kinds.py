"""Tensors that kernels cannot compute on go to LibTorch, or make the graph run uncompiled."""

import pytest
import torch
from harness import assert_same, compare
from torch.testing._internal.two_tensor import TwoTensor

import llvmjit


def stats_after(fn, make_args):
    compare(fn, torch.compile(fn, backend="llvmjit"), make_args, calls=3)
    return llvmjit.stats()


OPAQUE_FUNCTIONS = {
    "complex": lambda x: (torch.complex(x, x + 1) * 2j).abs() + 1,
    "complex result": lambda x: torch.polar(x.abs(), x).t()[1:],
    "conjugate": lambda x: torch.complex(x, x * 2).conj().imag + 1,
    "fft": lambda x: torch.fft.irfft(torch.fft.rfft(x.sin()) * 2) + x,
    "rotary": lambda x: torch.view_as_real(torch.view_as_complex(x.view(4, 3, 2) * 2) * 1j) + 1,
    "bits": lambda x: ((x * 2).view(torch.int32) & 0x7FFFFFFF).view(torch.float32) + 1,
    "bytes": lambda x: x.view(torch.uint8).sum(1),
    "float8": lambda x: (x * 2).to(torch.float8_e4m3fn).float() + 1,
    "uint16": lambda x: (x.abs() * 9).to(torch.uint16).long() + 1,
}


@pytest.mark.parametrize("name", OPAQUE_FUNCTIONS)
def test_opaque_intermediate(name):
    stats = stats_after(OPAQUE_FUNCTIONS[name], lambda k: (torch.randn(4, 6),))
    assert (stats["graph_runs"], stats["fallbacks"]) == (2, 0)


def test_complex_input_written_in_place_runs_uncompiled():
    stats = stats_after(lambda z: z.mul_(1j).real + 1, lambda k: (torch.randn(5) * 1j + k,))
    assert (stats["graph_runs"], stats["fallbacks"]) == (0, 3)


def test_lazy_conjugate_is_not_taken_for_a_plain_input():
    def make_args(k):
        z = torch.randn(5, dtype=torch.complex64)
        return (z.conj() if k % 2 else z,)

    assert stats_after(lambda z: (z * 2).imag + 1, make_args)["graph_runs"] == 1


def test_write_through_a_view_of_another_dtype_runs_uncompiled():
    def fn(x):
        y = x * 2
        y.view(torch.int32).bitwise_and_(0x7FFFFFFF)
        return y + 1

    stats = stats_after(fn, lambda k: (torch.randn(9),))
    assert (stats["graph_runs"], stats["fallbacks"]) == (0, 3)


def test_sparse_input_is_left_to_eager():
    def make_args(k):
        return torch.randn(4, 4).relu().to_sparse(), torch.randn(4, 3)

    stats = stats_after(lambda a, b: torch.sparse.mm(a, b + 1), make_args)
    assert stats["graphs"] == 0


def test_meta_input():
    compiled = torch.compile(lambda x: (x + 1).sum(0), backend="llvmjit")
    for _ in range(3):
        result = compiled(torch.empty(3, 4, device="meta"))
        assert (result.device.type, result.shape) == ("meta", (4,))
    assert (llvmjit.stats()["graphs"], llvmjit.stats()["fallbacks"]) == (0, 3)


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs or {})
        return result * 2 if func is torch.sin else result


def test_function_subclass_keeps_its_overrides():
    compiled = torch.compile(lambda x: torch.sin(x) + 1, backend="llvmjit")
    for x in torch.randn(3, 5):
        assert_same(compiled(x.as_subclass(Doubling)).as_subclass(torch.Tensor), x.sin() * 2 + 1)
        assert_same(compiled(x), x.sin() + 1)
    assert llvmjit.stats()["graph_runs"] >= 2


def test_dispatch_subclass_runs_uncompiled():
    compiled = torch.compile(lambda x: x.sin() + 1, backend="llvmjit")
    for x, y in torch.randn(3, 2, 5):
        pair = compiled(TwoTensor(x.clone(), y.clone()))
        assert_same((pair.a, pair.b), (x.sin() + 1, y.sin() + 1))
    assert (llvmjit.stats()["graphs"], llvmjit.stats()["fallbacks"]) == (0, 3)


def test_parameter_is_a_plain_tensor():
    with torch.no_grad():
        stats = stats_after(lambda p: p * 2, lambda k: (torch.nn.Parameter(torch.randn(5)),))
    assert (stats["graph_runs"], stats["fallbacks"]) == (2, 0)


def test_jagged_input_runs_uncompiled():
    weight = torch.randn(3, 4)

    def fn(x):
        return torch.nn.functional.linear(x, weight).relu()

    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True)
    for _ in range(2):
        x = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(5, 4)], layout=torch.jagged)
        assert_same(compiled(x).unbind(), fn(x).unbind())
    assert llvmjit.stats()["fallbacks"] == 2
