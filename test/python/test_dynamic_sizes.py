"""A dynamic graph is compiled once and runs at any size."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import check, compare

import llvmjit

# Dynamo takes sizes that are equal in the first call to be one symbol, so these start distinct.
SIZES = [(6, 11), (3, 40), (17, 17), (4, 7), (33, 8)]


def check_sizes(fn, make_args, **expected):
    stats = check(fn, lambda k: make_args(*SIZES[k]), calls=len(SIZES), dynamic=True, **expected)
    assert stats["graph_runs"] == len(SIZES) - 1


def matrix(rows, columns):
    return (torch.randn(rows, columns),)


MATRIX_FUNCTIONS = {
    "pointwise": lambda x: (x * 2).tanh() + x[0],
    "reductions": lambda x: (x.softmax(-1), x.mean(0), x.var(), x.argmax(1)),
    "reshape": lambda x: (x + 1).t().reshape(-1) * 2,
    "cat and slice": lambda x: torch.cat([x[1:, : x.shape[1] // 2], x[1:] * 2], 1),
    "pad": lambda x: F.pad(x, (1, x.shape[0])),
    "layer norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "causal mask": lambda x: x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), -1),
    "arange": lambda x: x + torch.arange(x.shape[1]),
    "size as operand": lambda x: x * x.shape[0] + x.numel() % 7,
    "size as float": lambda x: x / math.sqrt(x.shape[1]) * (x.shape[0] / 3) * x.shape[1] ** -0.5,
    "size as fill value": lambda x: torch.full((x.shape[0], 2), x.shape[1]),
    "size as result": lambda x: (x + 1, x.shape[0] * 2 - x.shape[1]),
    "size as index": lambda x: x[x.shape[0] // 2] + x[-1],
}


@pytest.mark.parametrize("name", MATRIX_FUNCTIONS)
def test_matrices(name):
    check_sizes(MATRIX_FUNCTIONS[name], matrix)


IMAGE_FUNCTIONS = {
    "max pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "average pool": lambda x: F.avg_pool2d(x, 2),
    "global pool": lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x: F.interpolate(x, size=(x.shape[2] + 3, 12), mode="bilinear"),
    "group norm": lambda x: F.group_norm(x, 2),
}


def image(batch, side):
    # In torch 2.11, Dynamo itself guards on whether a pooled size is even.
    return (torch.randn(batch, 4, 2 * side + 1, 2 * side + 3),)


@pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
def test_images(name):
    check_sizes(IMAGE_FUNCTIONS[name], image)


@torch.no_grad()
def test_convolutions():
    model = torch.nn.Sequential(
        torch.nn.Conv2d(4, 5, 3, stride=2, padding=1),
        torch.nn.BatchNorm2d(5),
        torch.nn.ReLU(),
        torch.nn.ConvTranspose2d(5, 3, 2, stride=2),
    )
    check_sizes(model.eval(), image, library=["aten::convolution"])


@torch.no_grad()
def test_attention_block():
    norm, project = torch.nn.LayerNorm(16), torch.nn.Linear(16, 48)

    def block(x):
        batch, length, _ = x.shape
        q, k, v = project(norm(x)).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + mixed.transpose(1, 2).reshape(batch, length, 16)

    check_sizes(block, lambda *sizes: (torch.randn(*sizes, 16),))


def test_library_operator_without_a_size_rule():
    check_sizes(lambda x: x.kthvalue(2).values * 2, matrix, library=["aten::kthvalue"])


def test_strided_input():
    check_sizes(lambda x: x.exp() + 1, lambda m, n: (torch.randn(m, 2 * n + m)[:, :n],))


def test_python_integer():
    check_sizes(lambda x, n: x[:n] * n, lambda m, n: (torch.randn(50), n))


def test_python_float():
    check_sizes(lambda x, s: x * s + (s / 2 - 1), lambda m, n: (torch.randn(m), n / 7))


def test_sizes_become_symbolic_once_they_change():
    check(lambda x: x.sum(0), lambda k: matrix(3 + k, 50), calls=6, dynamic=None, graphs=2)


def test_sizes_zero_and_one():
    rows = [5, 1, 0, 7, 1, 0]
    check(lambda x: x.sum(0), lambda k: matrix(rows[k], 9), calls=6, dynamic=True, graphs=3)


def test_unbacked_size_may_be_zero_or_one():
    def make_args(k):
        x = torch.randn([5, 1, 0, 7, 1, 0][k], 9)
        torch._dynamo.decorators.mark_unbacked(x, 0)
        return (x,)

    check(lambda x: x.sum(0), make_args, calls=6, dynamic=None, graphs=3)


@torch._dynamo.config.patch(capture_scalar_outputs=True)
@pytest.mark.parametrize(
    "fn",
    [
        pytest.param(lambda x, n: x * x.sum().item(), id="float"),
        pytest.param(lambda x, n: (x + n.item(), n.item() * 2), id="integer"),
        pytest.param(lambda x, n: torch.ones(n.item()) * x[0, 0], id="size"),
    ],
)
def test_captured_scalar(fn):
    check_sizes(fn, lambda m, n: (torch.randn(m, n), torch.tensor(n)))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_size_that_depends_on_values():
    def make_args(m, n):
        return (torch.cat([torch.rand(m) + 1, -torch.rand(n)]),)

    check_sizes(lambda x: (x > 0).nonzero() * 2, make_args, library=["aten::nonzero"])


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_mask_may_select_one_element_or_none():
    def select(x):
        return x[x > 0].exp()

    counts = [4, 0, 1, 9, 0, 1]
    compiled = torch.compile(select, backend="llvmjit", fullgraph=True)
    compare(select, compiled, lambda k: (counts[k] - torch.arange(10.0),), len(counts))
    stats = llvmjit.stats()
    assert (stats["graphs"], stats["graph_runs"], stats["fallbacks"]) == (3, 3, 0)
