"""Shapes of loops and of graphs that the passes and the vectorizer treat in ways of their own."""

import ctypes
import math
import mmap

import pytest
import torch
import torch.nn.functional as F
from harness import check
from random_programs import fenced


def whole_numbers(*sizes, dtype=torch.float32, grows=0):
    """Draws a tensor that lies against unreadable memory, and whose sums are exact."""

    def draw(call):
        shape = [size + grows * call for size in sizes]
        memory = fenced(math.prod(shape), dtype, at_end=call % 2)
        return (memory.copy_(torch.randint(-9, 9, memory.shape)).view(shape).detach(),)

    return draw


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("sizes", [(128, 256), (131, 70), (3, 5, 200), (2, 200, 7)])
def test_transposition(sizes, dtype):
    check(lambda x: (x + 1).mT.contiguous(), whole_numbers(*sizes, dtype=dtype))


def test_transposition_at_any_size():
    check(lambda x: x.T.contiguous() + 1, whole_numbers(5, 61, grows=37), dynamic=True)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: torch.stack([x, -x], -1).flatten(-2) + 1,
        lambda x: torch.stack([x, -x, x * x], -1),
        lambda x: x.repeat_interleave(3, -1),
        lambda x: x.repeat_interleave(4, -1),
        lambda x: x.repeat(2, 3),
        lambda x: F.pad(x, (5, 2), mode="reflect"),
        lambda x: F.pad(x, (40, 2), mode="replicate"),
    ],
)
def test_patterns_along_the_last_dimension(fn, dynamic):
    check(fn, whole_numbers(37, 101, grows=dynamic), dynamic=dynamic)


def test_split_reduction_whose_outer_dimension_is_one_chunk():
    check(lambda x: x.sum((1, 2)), whole_numbers(8, 45, 45, 120))


def test_column_sums_of_short_rows():
    check(lambda x: x.sum(0), whole_numbers(50_001, 3))


def test_reduction_over_a_size_that_is_estimated_as_zero():
    check(lambda x: x[:, 128:].sum(0), whole_numbers(9, 140, grows=3), dynamic=True)


@pytest.mark.parametrize("length", [9, 17, 25])
@pytest.mark.parametrize("wide", [torch.int32, torch.int64])
def test_narrowing_store_of_the_last_element_stays_inside(wide, length):
    def draw(_):
        return fenced(length, torch.int16, at_end=True), torch.randint(99, (length,), dtype=wide)

    check(lambda narrow, x: narrow.copy_(x), draw)


def test_scatter_of_one_constant():
    def fn(x):
        x[torch.arange(1)] = 2

    check(fn, whole_numbers(1))


def test_long_chain_of_partial_updates():
    def fn(x):
        y = x.clone()
        for _ in range(60):
            y[1:] += x[1:]
        return y

    check(fn, whole_numbers(20, 30))


def test_long_chain_of_gathers():
    def fn(index):
        for _ in range(60):
            index = index[index]
        return index

    check(fn, lambda _: (torch.randperm(50),))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_float_remainder_is_exact(dtype):
    def draw(_):
        special = torch.tensor([0.0, -0.0, math.inf, math.nan, 1e30, 1e-42, 0.1], dtype=dtype)
        scattered = torch.randn(200, dtype=dtype) * 2.0 ** torch.randint(-12, 12, (200,))
        multiples = torch.arange(50, dtype=dtype) * special[-1]
        return (torch.cat([special, scattered, multiples]),)

    def fn(x):
        # Eager's vector code gives NaN where the quotient overflows.
        return torch.fmod(x[:, None], x).where((x[:, None] / x).isfinite(), 0)

    check(fn, draw, rtol=0, atol=0)


def test_foreach_operators_need_no_library():
    def fn(a, b):
        torch._foreach_addcmul_([a, b], torch._foreach_abs([a, b]), [a + 1, b + 1], 2)

    check(fn, lambda _: (torch.randn(5, 7), torch.randn(40)))


def next_to_a_guard_page(values, page_is_before):
    """A copy of `values` with a page that cannot be read just before or just after it."""
    pages = -(-values.nbytes // mmap.PAGESIZE)
    memory = mmap.mmap(-1, (pages + 1) * mmap.PAGESIZE)
    guard = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    guard += 0 if page_is_before else pages * mmap.PAGESIZE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
    offset = mmap.PAGESIZE if page_is_before else pages * mmap.PAGESIZE - values.nbytes
    placed = torch.frombuffer(memory, dtype=values.dtype, count=values.numel(), offset=offset)
    return placed.view(values.shape).copy_(values)


@pytest.mark.parametrize("page_is_before", [False, True])
def test_nothing_outside_a_tensor_is_read(page_is_before):
    def run(image, matrix):
        padded = torch.nn.functional.pad(image[..., 1::2], [2, 2, 1, 2])
        return padded, matrix @ matrix.T, matrix.T @ matrix

    def make_args(k):
        tensors = torch.randn(2, 12, 256, 94, dtype=torch.float64), torch.randn(13, 21)
        return [next_to_a_guard_page(values, page_is_before) for values in tensors]

    check(run, make_args, calls=2)
