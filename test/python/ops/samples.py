"""Inputs shared by the tests of the operator rules."""

import pytest
import torch

NAN = float("nan")
INF = float("inf")

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
# One of each class, for operators that only move elements.
SOME_TYPES = [torch.float32, torch.bfloat16, torch.int16, torch.bool]

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.25, -20.0, 50.0, INF, -INF, NAN]


def over(dtypes):
    """Runs a test for each of these dtypes."""
    return pytest.mark.parametrize("dtype", dtypes, ids=lambda dtype: str(dtype).split(".")[1])


def random(*shape, dtype=torch.float32):
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(-9 if dtype.is_signed else 0, 10, shape, dtype=dtype)


def generated_floats(products, is_dynamic):
    """The dtypes in which a contraction of this size is generated code on every processor."""
    return FLOATS[:3] if is_dynamic or products >= 1 << 20 else FLOATS


def whole(*shape, dtype=torch.float32):
    """Small integers, whose products sum exactly."""
    return torch.randint(-2, 3, shape).to(dtype)


def special(dtype):
    """The values of a dtype that operators tend to get wrong, in random order."""
    if dtype.is_floating_point:
        values = SPECIAL
    elif dtype == torch.bool:
        values = [False, True]
    else:
        info = torch.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 8, 100, info.max] + [-1, -2, -7, info.min] * dtype.is_signed
    return torch.tensor(values, dtype=dtype)[torch.randperm(len(values))]


def special_pairs(dtype):
    """A column and a row that broadcast to every pair of special values."""
    return special(dtype)[:, None], special(dtype)


# Each maker takes the number of the call.
LAYOUTS = {
    "zero_dim": lambda k: random(),
    "one_element": lambda k: random(1, 1),
    "empty": lambda k: random(3, 0),
    "transposed": lambda k: random(19, 5).T,
    "stepped": lambda k: random(8, 60)[::2, 1::3],
    "expanded": lambda k: random(6, 1).expand(6, 17),
}
over_layouts = pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
