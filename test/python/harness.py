"""Compares compiled code with eager, on calls after the one that records."""

import torch

import llvmjit

TOLERANCES = {torch.float64: 1e-9, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def attempt(fn, *args):
    """The result of the call, or the type of the exception that it raised."""
    try:
        return fn(*args)
    except torch._dynamo.exc.TorchDynamoException:
        raise
    except Exception as error:
        return type(error)


def strides_of(tensor):
    """The strides that address anything."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in pairs if size > 1 and tensor.numel()]


def assert_same(actual, expected, where="result", rtol=None, atol=None):
    if isinstance(expected, torch.Tensor):
        exact = not (expected.is_floating_point() or expected.is_complex())
        default = 0 if exact else TOLERANCES.get(expected.dtype, 2e-5)
        torch.testing.assert_close(
            actual,
            expected,
            rtol=default if rtol is None or exact else rtol,
            atol=default if atol is None or exact else atol,
            equal_nan=True,
            msg=lambda text: f"{where}: {text}",
        )
        assert strides_of(actual) == strides_of(expected), f"{where}: strides differ"
        assert actual.requires_grad == expected.requires_grad, f"{where}: requires_grad differs"
    elif isinstance(expected, dict):
        assert list(actual) == list(expected), f"{where}: keys differ"
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}[{key!r}]", rtol, atol)
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple), f"{where}: {actual!r} is not a sequence"
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}[{index}]", rtol, atol)
    else:
        assert type(actual) is type(expected) and actual == expected, (
            f"{where}: {actual!r} is not {expected!r}"
        )


def compare(fn, compiled, make_args, calls, rtol=None, atol=None):
    """Calls both with `make_args(k)`, and compares results, arguments and the random stream."""
    for k in range(calls):
        observed = []
        for function in (fn, compiled):
            torch.manual_seed(k)
            args = make_args(k)
            result = attempt(function, *args)
            tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
            observed.append({"result": result, "arguments": tensors, "next": torch.rand(1)})
        assert_same(observed[1], observed[0], f"call {k}", rtol, atol)


ENTRY_POINTS = {
    "native": llvmjit.compile,
    "backend": lambda fn, **settings: torch.compile(fn, backend="llvmjit", **settings),
}


def check_gradients(fn, make_args, *, calls=3, dynamic=False, library=(), rtol=None, atol=None):
    """`fn` and its backward pass are one graph each, and leave only `library` to LibTorch."""

    def differentiated(function):
        def run(*args):
            results = torch.utils._pytree.tree_leaves(function(*args))
            outputs = [result for result in results if result.requires_grad]
            inputs = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.requires_grad]
            tangents = [torch.randn_like(output) for output in outputs]
            return results, torch.autograd.grad(outputs, inputs, tangents, allow_unused=True)

        return run

    llvmjit.reset()
    compiled = llvmjit.compile(fn, fullgraph=True, dynamic=dynamic)
    compare(differentiated(fn), differentiated(compiled), make_args, calls, rtol, atol)
    stats = llvmjit.stats()
    assert (stats["fallbacks"], stats["graphs"]) == (0, 2), stats
    assert stats["graph_runs"] == 2 * (calls - 1), stats
    # Whether these are generated depends on their sizes.
    products = {f"aten::{name}" for name in ("mm", "addmm", "bmm", "convolution")}
    assert set(stats["library_ops"]) - products <= set(library), stats


def check(fn, make_args, *, calls=3, dynamic=False, library=(), graphs=1, rtol=None, atol=None):
    """`fn` compiles to `graphs` graphs that agree with eager and leave only `library` to it."""
    torch._dynamo.reset()
    llvmjit.reset()
    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True, dynamic=dynamic)
    compare(fn, compiled, make_args, calls, rtol, atol)
    stats = llvmjit.stats()
    assert stats["fallbacks"] == 0, stats
    assert stats["graph_runs"] > 0, stats
    assert stats["graphs"] == graphs, stats
    assert set(stats["library_ops"]) == set(library), stats
    return stats
