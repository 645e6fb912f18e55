"""Each body of `torch.cond` and `torch.while_loop` is compiled when it is first reached."""

import torch
from harness import check


def alternating(k):
    return ((torch.rand(5 + k) + 1) * (-1) ** k,)


def test_cond_compiles_both_branches():
    def fn(x):
        return torch.cond(x.sum() > 0, torch.sin, lambda x: x * 3, (x,)) + 1

    stats = check(fn, alternating, calls=4, dynamic=True, graphs=4)
    assert stats["graph_runs"] == 4 * 3 - 4


def test_untaken_branch_does_not_run():
    def fn(x, index):
        return torch.cond(index.max() < 4, lambda: x[index], lambda: x[:2] * 2)

    check(fn, lambda k: (torch.randn(4), torch.tensor([k, 100])), graphs=2)


def test_cond_on_a_size():
    def fn(x):
        return torch.cond(x.shape[0] > 6, lambda x: (x + 1, x * 2), lambda x: (x - 1, x / 2), (x,))

    # The comparison is a graph too, with a variant for each outcome.
    check(fn, alternating, calls=4, dynamic=True, graphs=4)


def test_nested_cond():
    def inner(x):
        return torch.cond(x.sum() > 13, torch.exp, torch.cos, (x,))

    def fn(x):
        return torch.cond(x.sum() > 0, inner, torch.neg, (x,))

    check(fn, alternating, calls=8, dynamic=True, graphs=5)


def count_up(limit, x):
    start = torch.zeros((), dtype=torch.int64)
    return torch.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y * 0.5 + x), (start, x))


def test_while_loop_runs_any_number_of_times():
    check(count_up, lambda k: (torch.tensor([3, 0, 7][k]), torch.randn(6)), graphs=3)


def test_loop_that_never_runs_does_not_return_its_input():
    compiled = torch.compile(count_up, backend="llvmjit", fullgraph=True)
    for _ in range(2):
        x = torch.randn(6)
        _, y = compiled(torch.tensor(0), x)
        assert torch.equal(y, x)
        assert y.data_ptr() != x.data_ptr()
