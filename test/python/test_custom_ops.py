"""A custom operator is called from native code, exactly once for each call in the source."""

import pytest
import torch
from harness import check

import llvmjit

calls = []


class Refused(Exception):
    pass


@torch.library.custom_op("llvmjit_test::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    calls.append("scale")
    if x[0] < -100:
        raise Refused("too small")
    return x * factor


@torch.library.custom_op("llvmjit_test::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    calls.append("accumulate")
    total += x
    if x[0] < -100:
        raise Refused("too small")


@torch.library.custom_op("llvmjit_test::report", mutates_args=())
def report(x: torch.Tensor) -> None:
    calls.append(x.tolist())


scale.register_fake(lambda x, factor: torch.empty_like(x))
report.register_fake(lambda x: None)


@pytest.fixture(autouse=True)
def no_calls_yet():
    calls.clear()


def vectors(k):
    return torch.randn(5), torch.randn(5)


def test_functional():
    stats = check(lambda x, y: scale(x + y, 2.5).sin(), vectors, library=["llvmjit_test::scale"])
    assert stats["library_ops"] == {"llvmjit_test::scale": 1}
    # `check` makes each of its three calls in eager too.
    assert calls == ["scale"] * 6


def test_functional_at_any_size():
    def fn(x):
        return scale(x, 2.5) + x

    check(fn, lambda k: (torch.randn(5 + k),), dynamic=True, library=["llvmjit_test::scale"])
    assert calls == ["scale"] * 6


@pytest.mark.parametrize("writes_input", [True, False])
def test_mutating(writes_input):
    def fn(x, y):
        total = x if writes_input else x.clone()
        before = total * 2
        accumulate(total, y.cos())
        return before + total

    check(fn, vectors, graphs=2, library=["llvmjit_test::accumulate"])
    assert calls == ["accumulate"] * 6


def test_without_a_result_keeps_its_place_among_writes():
    def fn(x):
        report(x)
        x += 1
        report(x)

    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True)
    for k in range(3):
        compiled(torch.tensor([10 * k]))
    assert calls == [[0], [1], [10], [11], [20], [21]]
    assert llvmjit.stats()["graph_runs"] == 4
    assert llvmjit.stats()["library_ops"] == {"llvmjit_test::report": 2}


@pytest.mark.parametrize("good_calls", [0, 2])
@pytest.mark.parametrize("name", ["scale", "accumulate"])
def test_raising(name, good_calls):
    def fn(x, y):
        return scale(y * 2, 3.0) + 1 if name == "scale" else accumulate(x, y * 2)

    compiled = torch.compile(fn, backend="llvmjit", fullgraph=True)
    for k in range(good_calls):
        compiled(*vectors(k))
    calls.clear()
    total = torch.zeros(5)
    with pytest.raises(Refused, match="too small"):
        compiled(total, torch.full((5,), -99.0))
    assert calls == [name]
    assert total.tolist() == [-198 if name == "accumulate" else 0] * 5

    for k in range(2):
        compiled(*vectors(k))
    stats = llvmjit.stats()
    assert (stats["graphs"], stats["graph_runs"], stats["fallbacks"]) == (1, good_calls + 1, 0)


def test_write_before_a_raising_operator_stays():
    def fn(x, y):
        x += 1
        return scale(y, 3.0)

    def make_args(k):
        return torch.randn(5), torch.full((5,), -999.0 if k == 2 else k)

    check(fn, make_args, calls=4, library=["llvmjit_test::scale"])
    assert calls == ["scale"] * 8


def test_mutation_is_not_repeated_by_a_later_error():
    def fn(total, x, index):
        accumulate(total, x)
        return total[index]

    def make_args(k):
        return *vectors(k), torch.tensor([9 if k == 2 else k])

    check(fn, make_args, calls=4, graphs=2, library=["llvmjit_test::accumulate"])
    assert calls == ["accumulate"] * 8
