"""Generated backward operators against eager."""

import random

import harness
import pytest
import torch
import torch.nn.functional as F


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def activations(x, slope):
    plain = (F.relu, F.sigmoid, F.tanh, F.silu, F.gelu, F.mish, F.logsigmoid, F.selu, F.relu6)
    plain += (F.hardsigmoid, F.hardswish, F.hardshrink, F.softshrink)
    return [
        *(function(row) for function, row in zip(plain, x, strict=False)),
        F.gelu(x[13], approximate="tanh"),
        F.softplus(x[14], 2.0, 3.0),
        F.elu(x[15], 0.7),
        F.elu_(x[16] * 1, 0.7),
        F.leaky_relu(x[17], 0.2),
        F.prelu(x[18], slope),
        F.glu(x[19]),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_activations(dtype):
    def make(k):
        corners = torch.tensor([0.0, -0.0, 3.0, -3.0, 6.0, 0.5, -0.5, 40.0, -40.0, 1.5])
        x = torch.cat([torch.randn(20, 28) * 2, corners.expand(20, 10)], 1)
        return x.to(dtype).requires_grad_(), leaf(1, dtype=dtype)

    # Eager's float64 hardsigmoid multiplies by a float32 sixth.
    tolerance = {torch.float64: 1e-7, torch.bfloat16: 5e-2}.get(dtype)
    harness.check_gradients(activations, make, rtol=tolerance, atol=tolerance)


def norms(x, weight, bias, mean, variance):
    return (
        F.layer_norm(x, x.shape[1:]),
        F.layer_norm(x.movedim(1, -1), (6,), weight, bias),
        F.group_norm(x, 2, weight, bias),
        F.group_norm(x, 6),
        F.batch_norm(x, mean, variance, weight, bias, training=True),
        F.batch_norm(x, mean + 1, variance + 1, weight),
        F.rms_norm(x.movedim(1, -1), (6,), weight),
    )


@pytest.mark.parametrize("shape", [(5, 6, 4), (3, 6, 5, 7)], ids=str)
def test_norms_as_the_batch_grows(shape):
    def make(k):
        x = leaf(shape[0] + 8 * k + 6, *shape[1:])
        return x, leaf(6), leaf(6), torch.randn(6), torch.rand(6) + 0.5

    harness.check_gradients(norms, make, dynamic=True, rtol=2e-4, atol=2e-4)


def test_softmax():
    def fn(x, hidden):
        y = x.masked_fill(hidden, -torch.inf)
        return y.softmax(-1), x.softmax(0), x.log_softmax(1), x.logsumexp(1)

    harness.check_gradients(fn, lambda k: (leaf(5, 37), torch.rand(5, 37) < 0.3))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses(reduction):
    def fn(x, target, labels, weight):
        chance, truth = x.sigmoid(), target.detach().sigmoid()
        return (
            F.mse_loss(x, target, reduction=reduction),
            F.smooth_l1_loss(x, target, reduction=reduction, beta=0.5),
            F.huber_loss(x, target, reduction=reduction, delta=0.7),
            F.binary_cross_entropy(chance, truth, truth, reduction=reduction),
            F.binary_cross_entropy_with_logits(x, truth, reduction=reduction),
            F.cross_entropy(x, labels, weight, ignore_index=1, reduction=reduction),
            F.cross_entropy(x[..., 0], labels[:, 0], label_smoothing=0.1, reduction=reduction),
            F.nll_loss(x[0, :, 0], labels[0, 0], reduction=reduction),
        )

    def make(k):
        return leaf(4, 5, 3), leaf(4, 5, 3), torch.randint(5, (4, 3)), torch.rand(5)

    harness.check_gradients(fn, make)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_pooling(layout):
    def fn(x):
        return (
            F.max_pool2d(x, 2),
            F.max_pool2d(x, 3, 3, 1, ceil_mode=True),
            F.max_pool2d(x, 2, 3, dilation=(1, 2)),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            F.avg_pool2d(x, (2, 5), (3, 2), ceil_mode=True),
            F.adaptive_avg_pool2d(x, (5, 3)),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_max_pool2d(x, (2, 3)),
        )

    def make(k):
        return (torch.randn(2, 3, 10, 9).contiguous(memory_format=layout).requires_grad_(),)

    harness.check_gradients(fn, make)


def test_indexing_and_views():
    def fn(table, tokens):
        rows = F.embedding(tokens, table, padding_idx=2)
        first, second = rows.split(4, -1)
        return rows[1:, ::2], rows[-1], torch.cat([second, first]), table[tokens[0]], table.T[:3]

    def make(k):
        return leaf(7, 8), torch.randint(7, (3 + k, 9 + 2 * k))

    harness.check_gradients(fn, make, library=["aten::_index_put_impl_"], dynamic=True)


def test_convolution_and_attention_as_sizes_change():
    def fn(x, weight, bias):
        y = F.conv1d(x, weight, bias, padding=1).relu().unflatten(1, (2, 4)).mT.contiguous()
        return F.scaled_dot_product_attention(y, y * 2, y + 1, is_causal=True)

    def make(k):
        return leaf(4 + k, 3, 11 + 2 * k), torch.nn.Parameter(torch.randn(8, 3, 3) / 3), leaf(8)

    harness.check_gradients(fn, make, dynamic=True, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(16))
def test_random_convolutions(seed):
    rng = random.Random(seed)
    axes, groups, strided = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 3]), rng.random() < 0.6
    channels, filters = rng.choice([1, 2, 17]), rng.choice([1, 5, 18])
    kernel, stride, padding, dilation = (
        [rng.randint(least, most) for _ in range(axes)]
        for least, most in ((1, 4), (1, 3 if strided else 1), (0, 3), (1, 1 if strided else 2))
    )
    batch, sizes = rng.choice([1, 3]), [rng.randint(7, 33 // axes) for _ in range(axes)]

    def fn(x, weight, bias):
        return getattr(F, f"conv{axes}d")(x, weight, bias, stride, padding, dilation, groups)

    def make(k):
        weight = leaf(groups * filters, channels, *kernel)
        return leaf(batch, groups * channels, *sizes), weight, leaf(groups * filters)

    harness.check_gradients(fn, make, calls=2, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_attention(dtype):
    def fn(q, k, v, keep):
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(q[:, :2], k, v, attn_mask=keep, scale=0.3),
        )

    def make(k):
        keep = torch.rand(2, 1, 37, 21) < 0.7
        keep[0, 0, 3] = False
        keys, values = (leaf(2, 2, 21, 12, dtype=dtype) for _ in range(2))
        return leaf(2, 6, 37, 12, dtype=dtype), keys, values, keep

    tolerance = 1e-4 if dtype is torch.float32 else 0.1
    harness.check_gradients(fn, make, rtol=tolerance, atol=tolerance)


def test_what_the_library_does_faster_keeps_symbolic_sizes():
    def fn(x, weight):
        y = F.max_pool2d(F.conv_transpose2d(x, weight), 3, 2).flatten(2).mT.contiguous()[:, None]
        return F.scaled_dot_product_attention(y, y, y)

    def make(k):
        return leaf(5 + k, 2, 40 + 2 * k, 37), torch.nn.Parameter(torch.randn(2, 3, 2, 2) / 3)

    names = "convolution max_pool2d_with_indices _scaled_dot_product_flash_attention_for_cpu"
    library = [f"aten::{name}_backward" for name in names.split()]
    harness.check_gradients(fn, make, dynamic=True, library=library, rtol=2e-3, atol=2e-3)
