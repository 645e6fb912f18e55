"""Nearest, linear and cubic resizing against eager."""

import harness
import pytest
import torch
import torch.nn.functional as F
from samples import over, random


def resizes(x, mode, **options):
    rank = x.dim() - 2
    sizes = [(1, 3, 2), (8, 4, 5), (5, 41, 3)]
    return (
        *(F.interpolate(x, size[:rank], mode=mode, **options) for size in sizes),
        *(F.interpolate(x, None, scale, mode, **options) for scale in (2, 3, 1.5, 0.7)),
    )


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("shape", [(2, 3, 14), (2, 3, 5, 7), (1, 2, 4, 6, 7)], ids=str)
def test_nearest(mode, shape):
    harness.check(lambda x: resizes(x, mode), lambda k: (random(*shape),))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@over([torch.float32, torch.float64, torch.uint8])
def test_nearest_picks_the_pixels_of_eagers_kernel(dtype, layout):
    def fn(x):
        sizes = [(3, 41), (3, 82), (3, 141), (3, 164)]
        return [
            *(
                F.interpolate(x, size, mode=m)
                for size in sizes
                for m in ("nearest", "nearest-exact")
            ),
            *(F.interpolate(x, scale_factor=scale) for scale in (1.3, 2.3, (2.3, 70.0))),
        ]

    harness.check(fn, lambda k: (random(1, 4, 3, 2, dtype=dtype).contiguous(memory_format=layout),))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("mode", "shape"),
    [
        ("linear", (2, 3, 14)),
        ("bilinear", (2, 3, 5, 7)),
        ("bicubic", (1, 2, 5, 7)),
        ("trilinear", (1, 2, 4, 6, 7)),
    ],
)
def test_interpolation(mode, shape, align_corners):
    harness.check(
        lambda x: resizes(x, mode, align_corners=align_corners), lambda k: (random(*shape),)
    )


@over([torch.float64, torch.bfloat16])
def test_other_types_channels_last(dtype):
    def fn(x):
        return F.interpolate(x, scale_factor=2), F.interpolate(x, (7, 4), mode="bilinear")

    def make(k):
        return (random(2, 8, 5, 7, dtype=dtype).contiguous(memory_format=torch.channels_last),)

    # Eager rounds its weights to a half type.
    harness.check(fn, make, **({"rtol": 2e-2, "atol": 2e-2} if dtype == torch.bfloat16 else {}))


def test_symbolic_sizes():
    def fn(x, like):
        return (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            F.interpolate(x, like.shape),
            F.interpolate(x, like.shape, mode="bicubic", align_corners=True),
        )

    harness.check(
        fn, lambda k: (random(2, 3, 5 + k, 9 + 2 * k), random(17 + k, 4 + k)), dynamic=True
    )
