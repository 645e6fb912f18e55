"""Writes to arguments, and results that share memory with them."""

import pytest
import torch
from harness import assert_same, check, compare

import llvmjit


def step(written, read):
    written[1:].mul_(2)
    return written + read


def test_only_written_arguments_get_a_new_version():
    compiled = torch.compile(step, backend="llvmjit")
    for _ in range(3):
        base, read = torch.randn(2, 5), torch.randn(5)
        compiled(base[0], read)
        assert base._version > 0
        assert read._version == 0
    assert llvmjit.stats()["graph_runs"] == 2


def test_autograd_notices_that_a_saved_tensor_was_written():
    compiled = torch.compile(step, backend="llvmjit")
    for _ in range(2):
        saved = torch.randn(5)
        loss = (torch.randn(5, requires_grad=True) * saved).sum()
        compiled(saved, torch.randn(5))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert llvmjit.stats()["graph_runs"] == 1


@pytest.mark.parametrize("made_inside", [True, False])
def test_write_in_inference_mode(made_inside):
    def make_args(k):
        with torch.inference_mode(made_inside):
            return torch.randn(5), torch.randn(5)

    with torch.inference_mode():
        check(step, make_args)


def test_returned_view_shares_memory_and_version_with_its_argument():
    compiled = torch.compile(lambda x: (x.add_(1), x.t()[1:]), backend="llvmjit")
    for _ in range(3):
        x = torch.randn(3, 4)
        same, view = compiled(x)
        assert same is x
        assert view._base is x
        version = x._version
        view.zero_()
        assert x._version == version + 1
        assert not x[:, 1:].any()
    assert llvmjit.stats()["graph_runs"] == 2


def test_results_of_two_calls_do_not_share_memory():
    compiled = torch.compile(lambda x: (x * 2, torch.tensor([1.0, 2.0])), backend="llvmjit")
    inputs = [torch.randn(5) for _ in range(4)]
    results = [compiled(x) for x in inputs]
    for x, (doubled, literal) in zip(inputs, results, strict=True):
        assert_same(doubled, x * 2)
        assert literal.add_(1).tolist() == [2, 3]
    assert llvmjit.stats()["graph_runs"] == 3


def test_arguments_that_overlap_in_a_later_call():
    def make_args(k):
        base = torch.randn(10)
        return base[:5], base[2:7] if k == 2 else base[5:]

    compare(step, torch.compile(step, backend="llvmjit"), make_args, calls=4)
    assert (llvmjit.stats()["graph_runs"], llvmjit.stats()["fallbacks"]) == (2, 1)


@pytest.mark.parametrize("how", ["data", "set_"])
def test_argument_given_other_memory(how):
    def fn(x, y):
        if how == "data":
            x.data = y
        else:
            x.set_(y)
        y += 1
        return x * 2

    compiled = torch.compile(fn, backend="llvmjit")
    compare(fn, compiled, lambda k: (torch.randn(5), torch.randn(5)), calls=3)


@torch.no_grad()
def test_weights_are_read_at_each_call():
    model = torch.nn.LayerNorm(6)
    compiled = torch.compile(model, backend="llvmjit")
    for k in range(4):
        model.weight.data.add_(k)
        model.bias.data = torch.randn(6)
        x = torch.randn(3, 6)
        assert_same(compiled(x), model(x))
    assert llvmjit.stats()["graph_runs"] == 3
