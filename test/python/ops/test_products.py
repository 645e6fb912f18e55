"""Matrix products. Their elements are small integers, so every order of summation is exact."""

import random as python_random

import pytest
import torch
import torch.nn.functional as F
from harness import check, compare
from samples import FLOATS, INF, NAN, generated_floats, over, whole

import llvmjit

FORMS = {
    "mm": (torch.mm, (13, 40), (40, 21)),
    "mv": (torch.mv, (37, 50), (50,)),
    "dot": (torch.dot, (70,), (70,)),
    "vector_matrix": (torch.matmul, (50,), (50, 37)),
    "bmm": (torch.bmm, (3, 9, 20), (3, 20, 18)),
    "broadcast_batches": (torch.matmul, (2, 1, 9, 20), (3, 20, 18)),
    "matrix_batches": (torch.matmul, (9, 20), (3, 20, 18)),
    "batches_vector": (torch.matmul, (2, 3, 9, 20), (20,)),
    "linear": (F.linear, (2, 11, 24), (35, 24), (35,)),
    "addmm": (lambda c, a, b: torch.addmm(c, a, b, beta=2, alpha=0.5), (7, 1), (7, 9), (9, 30)),
    "addmm_": (torch.Tensor.addmm_, (7, 30), (7, 9), (9, 30)),
    "addmv": (torch.addmv, (19,), (19, 33), (33,)),
    "baddbmm": (torch.baddbmm, (5, 6), (2, 5, 17), (2, 17, 6)),
    "einsum": (lambda a, b: torch.einsum("bihd,bjhd->bhij", a, b), (2, 7, 3, 8), (2, 9, 3, 8)),
    "few_terms": (torch.mm, (100, 3), (3, 3)),
    "gram": (lambda a: a @ a.T, (30, 26)),
    "square_of_computed": (lambda a: (b := a + 1) @ b, (20, 20)),
    "expanded": (lambda a, b: a.expand(9, 20) @ b.expand(20, 18), (1, 20), (20, 1)),
    "stepped": (lambda a, b: a[::2, 1::3] @ b[:, ::2], (20, 60), (20, 50)),
}

SIZES_PAST_THE_CACHES = {
    "long_sums": (70, 9000, 100),
    "panels": (130, 700, 333),
    "scattered_panels": (30, 700, 1024),
    "one_row": (1, 301, 2100),
}


@over(FLOATS)
def test_forms(dtype):
    def run(*groups):
        return [form[0](*args) for form, args in zip(FORMS.values(), groups, strict=True)]

    def make_args(k):
        return [[whole(*shape, dtype=dtype) for shape in form[1:]] for form in FORMS.values()]

    check(run, make_args, calls=2)


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes(seed):
    rng = python_random.Random(seed)
    m, n, k = (rng.choice([1, 2, 7, 16, 33, 64, 100, 300]) for _ in range(3))
    is_dynamic, flips = seed % 3 == 0, [rng.random() < 0.5 for _ in range(2)]
    dtype = rng.choice(generated_floats(m * n * k, is_dynamic))

    def matrix(rows, columns, is_flipped, call):
        rows, columns = (size + 11 * call * (is_dynamic and size > 1) for size in (rows, columns))
        return (
            whole(columns, rows, dtype=dtype).T if is_flipped else whole(rows, columns, dtype=dtype)
        )

    check(
        lambda a, b: (a @ b).relu(),
        lambda call: (matrix(m, k, flips[0], call), matrix(k, n, flips[1], call)),
        dynamic=is_dynamic,
    )


@pytest.mark.parametrize("shape", SIZES_PAST_THE_CACHES.values(), ids=SIZES_PAST_THE_CACHES)
def test_sizes_past_the_caches(shape):
    m, k, n = shape
    check(torch.mm, lambda _: (whole(m, k), whole(k, n)), calls=2)
    check(F.linear, lambda _: (whole(m, k), whole(n, k)), calls=2)


@pytest.mark.parametrize("terms", [600, 601])
def test_large_bfloat16(terms):
    def run(a, b, flipped):
        return a @ b, a @ flipped.T

    shapes = (100, terms), (terms, 330), (330, terms)
    compare(run, llvmjit.compile(run), lambda _: [whole(*s).bfloat16() for s in shapes], 3)
    assert llvmjit.stats()["graph_runs"] == 2


def test_symbolic_batches_and_rows():
    sizes = [(3, 20), (2, 2), (5, 63), (2, 65), (7, 9)]
    check(
        lambda x, w: F.linear(x, w).tanh(),
        lambda k: (whole(*sizes[k], 48) / 64, torch.nn.Parameter(whole(200, 48), False)),
        calls=len(sizes),
        dynamic=True,
    )


def test_special_values_stay_in_their_rows_and_columns():
    def make_args(k):
        a, b = whole(13, 37), whole(37, 21)
        a[3, -1], a[12, 0], b[-1, 20] = INF, NAN, -INF
        return a, b, b.T.contiguous()

    check(lambda a, b, flipped: (a @ b, a @ flipped.T), make_args)


def test_beta_of_zero_hides_nan():
    check(
        lambda c, a, b: torch.addmm(c, a, b, beta=0),
        lambda k: (torch.full((8, 8), NAN), whole(8, 8), whole(8, 8)),
    )


def test_bias_activation_and_residual_are_fused():
    stats = check(
        lambda x, w, b: F.gelu(x @ w + b) + x,
        lambda k: (whole(2, 40, 64), whole(64, 64), whole(64)),
    )
    assert stats["kernels"] == 1


def test_operand_that_is_overwritten_afterwards():
    def run(x, w):
        x.copy_(x @ w)
        w.mul_(2)
        return x @ w

    check(run, lambda k: (whole(24, 24), whole(24, 24)))


@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64])
def test_other_dtypes_stay_in_the_library(dtype):
    check(torch.mm, lambda k: (whole(6, 6, dtype=dtype),) * 2, library=["aten::mm"])


def test_size_that_is_a_difference_of_symbols():
    check(
        lambda x, prefix, w: (x[:, len(prefix) :].relu() @ w).relu(),
        lambda k: (whole(40 + k, 90 + 2 * k), whole(23 + k), whole(67 + k, 50 + k)),
        dynamic=True,
    )


@pytest.mark.parametrize("shape", [(1 << 21, 8), (3, 1 << 22)], ids=["columns", "rows"])
def test_long_sums_stay_accurate(shape):
    def gram(x):
        return x.T @ x if shape[0] > shape[1] else x @ x.T

    compiled = llvmjit.compile(gram)
    compiled(torch.rand(shape))
    x = torch.rand(shape)
    torch.testing.assert_close(compiled(x).double(), gram(x.double()), rtol=5e-6, atol=0)
    assert llvmjit.stats()["graph_runs"] == 1
