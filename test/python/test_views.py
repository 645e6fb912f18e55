"""Views at the edges of what index maps express."""

import torch
from harness import check, compare


def test_write_through_a_view_of_an_empty_tensor():
    def fn(x):
        x.unflatten(0, (-1, 1)).fill_(1)

    check(fn, lambda _: (torch.randn(4, 0),))


def test_empty_result_of_a_written_input():
    def fn(x):
        x.masked_fill_(x > 0, 1)
        x.index_fill_(1, torch.arange(2), 2)
        return x + 1

    check(fn, lambda _: (torch.randn(3, 2, 0),), library=["aten::index_fill_"])


def test_scatter_into_a_copy_of_an_expanded_input():
    def draw(_):
        return torch.randn(6).expand(4, 6), torch.randint(6, (4, 2))

    check(lambda x, index: x.scatter(1, index, 0.0) + 1, draw)


def test_dtype_view_of_a_written_input_is_a_view_of_that_input():
    def fn(x, index):
        bits = x.add_(1).view(torch.int32)
        return bits, x[index]

    def then_clear(function):
        return lambda *args: function(*args)[0].zero_()

    compiled = torch.compile(fn, backend="llvmjit")
    compare(then_clear(fn), then_clear(compiled), lambda k: (torch.randn(5), torch.tensor([k])), 3)


def test_scatter_into_a_copy_of_a_view_keeps_its_storage_offset():
    compiled = torch.compile(lambda x: (x + 1)[2].slice_scatter(x[0], 0), backend="llvmjit")
    assert [compiled(torch.randn(3, 4)).storage_offset() for _ in range(2)] == [8, 8]


def test_library_operators_write_through_views_of_an_input():
    def fn(x):
        x[1].normal_()
        x[:, 2].cumsum_(0)
        torch.cumsum(x[0], 0, out=x[3])
        return x * 2

    library = ["aten::normal_", "aten::cumsum_", "aten::cumsum"]
    check(fn, lambda _: (torch.randn(5, 20),), library=library)
