"""The `options` and `mode` of `torch.compile`."""

import pytest
import torch
from harness import compare

import llvmjit


def fn(x):
    return x * 2 + 1


@pytest.mark.parametrize("arguments", [{"options": {"freeze": True}}, {"mode": "default"}], ids=str)
def test_valid(arguments):
    compiled = torch.compile(fn, backend="llvmjit", **arguments)
    compare(fn, compiled, lambda k: (torch.randn(5),), calls=2)
    assert llvmjit.stats()["graph_runs"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"frieze": True}}, "no option 'frieze'. The valid options are: freeze"),
        ({"options": {"freeze": "no"}}, "'freeze' takes a bool, not 'no'"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'. The only valid mode is 'default'"),
    ],
)
def test_invalid(arguments, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(fn, backend="llvmjit", **arguments)(torch.randn(5))
