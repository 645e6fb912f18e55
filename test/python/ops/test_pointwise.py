"""Signs, rounding, clamps, selection, casts and other functions of one element against eager."""

import harness
import torch
from samples import FLOATS, INTEGERS, NAN, over, over_layouts, random, special, special_pairs


def classify(x):
    return x.isnan(), x.isinf(), x.isposinf(), x.isneginf(), x.signbit(), x.sign(), x.sgn()


def select(a, b):
    clamped = a.clamp(1, 7), a.clamp(7, 1), a.clamp_min(0), a.clamp_max(b), a.clamp(b, b + 1)
    chosen = torch.where(a > b, a, b), torch.where(a > b, 2, b), a.masked_fill(a > b, 3)
    return *clamped, *chosen, a.fmax(b), a.fmin(b), a.heaviside(b)


@over(FLOATS + INTEGERS)
def test_special_values(dtype):
    def fn(a, b):
        rounded = b.round(), b.floor(), b.ceil(), b.trunc()
        return -b, b.abs(), b.reciprocal(), b.nan_to_num(), *rounded, *classify(b), *select(a, b)

    harness.check(fn, lambda k: special_pairs(dtype))


def test_booleans():
    def fn(a, b):
        return *classify(b), torch.where(a, b, False), a.masked_fill(b, True), a.fmax(b)

    harness.check(fn, lambda k: special_pairs(torch.bool))


@over(FLOATS)
def test_float_functions(dtype):
    def fn(a, b):
        unary = b.frac(), b.deg2rad(), b.rad2deg(), b.logit(), b.logit(0.125), b.round(decimals=1)
        binary = a.hypot(b), a.logaddexp(b), a.xlogy(b), a.addcmul(a, b), a.addcdiv(a, b, value=2)
        return *unary, *binary, b.nan_to_num(1, 2, 3), b.clamp(min=NAN), b.sinc()

    harness.check(fn, lambda k: special_pairs(dtype))


@over(FLOATS)
def test_lerp(dtype):
    def fn(a, b, weight):
        return a.lerp(b, weight), a.lerp(b, 0.1), a.lerp(b, 1.0)

    harness.check(fn, lambda k: tuple(random(37, dtype=dtype) for _ in range(3)))


def test_hypot_neither_overflows_nor_vanishes():
    def fn(x):
        return (x * 1e30).hypot(x * 2e30) / 1e30, (x * 1e-30).hypot(x * 2e-30) * 1e30

    harness.check(fn, lambda k: (random(37),))


def test_clamps_keep_negative_zero():
    def fn(x):
        return 1 / x.clamp(min=0), 1 / x.clamp(max=0), 1 / x.relu(), 1 / x.sign()

    harness.check(fn, lambda k: (special(torch.float32),))


@over([torch.float64, torch.float16, torch.int64, torch.uint8, torch.bool])
def test_casts(dtype):
    def fn(x):
        return [x.to(target, copy=True) for target in (*FLOATS, *INTEGERS, torch.bool)]

    harness.check(fn, lambda k: ((random(37, dtype=torch.float64).abs() * 20).to(dtype),))


def test_copies_and_fills():
    def fn(a, b, c, row):
        before = a.clone()
        a.copy_(row)
        b.fill_(row[2])
        c[1].zero_()
        c[2].fill_(2.5)
        return before

    harness.check(
        fn, lambda k: (random(3, 5), random(4), random(3, 5), random(5, dtype=torch.int32))
    )


def test_tensor_value_that_overflows_raises():
    def make(k):
        return random(9, dtype=torch.float16), torch.tensor(1e6 if k == 2 else 1.5)

    harness.check(lambda x, value: x.masked_fill(x > 0, value), make, calls=4)


@over_layouts
def test_layouts(make):
    harness.check(lambda a, b: (a.clone(), a.double(), *select(a, b)), lambda k: (make(k), make(k)))


def test_symbolic_sizes_and_numbers():
    def fn(x, i):
        n = x.shape[0]
        floats = x.clamp(max=1 / n), x.masked_fill(x > 0, n), x.lerp(i.float(), 1 / n)
        return *floats, i.clamp(-n, n), torch.where(i > 0, i, n)

    harness.check(
        fn, lambda k: (random(3 + k, 11 + k), random(11 + k, dtype=torch.int32)), dynamic=True
    )
