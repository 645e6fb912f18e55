"""Arithmetic, powers, comparisons, logic and shifts against eager."""

import harness
import pytest
import torch
from samples import FLOATS, INTEGERS, over, over_layouts, random, special, special_pairs


def compare(a, b):
    return a == b, a != b, a < b, a <= b, a > b, a >= b


def logic(a, b):
    return a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not()


def divide(a, b):
    return a / b, a // b, torch.div(a, b, rounding_mode="trunc"), a % b, a.fmod(b)


@over(FLOATS + INTEGERS)
def test_special_values(dtype):
    def fn(a, b):
        scaled = a.add(b, alpha=3), a.sub(b, alpha=2), torch.rsub(a, b, alpha=2)
        return a + b, a - b, a * b, 2 - a, *scaled, *compare(a, b), *logic(a, b)

    harness.check(fn, lambda k: special_pairs(dtype))


def test_booleans():
    def fn(a, b):
        bits = a & b, a | b, a ^ b, ~a, a & True
        return a + b, a * b, a / b, a + 1, a.add(b, alpha=False), *bits, *compare(a, b)

    harness.check(fn, lambda k: special_pairs(torch.bool))


@over(FLOATS)
def test_float_division(dtype):
    harness.check(lambda a, b: (*divide(a, b), *divide(a, -0.75)), lambda k: special_pairs(dtype))


@over(INTEGERS)
def test_integer_division(dtype):
    def make(k):
        a, b = special_pairs(dtype)
        # Eager traps on the least integer divided by -1.
        return a.clamp(min=torch.iinfo(dtype).min + 1), b[b != 0]

    harness.check(lambda a, b: (*divide(a, b), *divide(a, 4), 100 % b), make)


def test_least_integer_floor_divided_by_minus_one_wraps():
    harness.check(lambda a, b: a // b, lambda k: (special(torch.int64), torch.tensor([-1])))


@pytest.mark.parametrize("op", [torch.floor_divide, torch.remainder, torch.fmod])
def test_zero_divisor_raises(op):
    def make(k):
        divisors = torch.randint(1, 9, (41,))
        divisors[40] = k != 2
        return random(41, dtype=torch.int64), divisors

    harness.check(lambda a, b: op(a, b), make, calls=4)


@over(FLOATS)
def test_float_powers(dtype):
    exponents = [0, 1, 2, 3, 4, 5, -1, -2, -3, 0.5, -0.5, 1.5, -1.5, 2.5, 0.3]

    def fn(a, b):
        return a**b, 2**b, 1**b, 0.3**b, *(b**exponent for exponent in exponents)

    harness.check(fn, lambda k: special_pairs(dtype))


@over(INTEGERS)
def test_integer_powers_bits_and_shifts(dtype):
    def fn(a, b):
        bits = a & b, a | b, a ^ b, ~a, a.bitwise_and(5)
        shifts = a << b, a >> b, a >> 2, 1 << b, a.bitwise_left_shift(b), a.bitwise_right_shift(b)
        return b**0, b**2, b**13, 2**b, *bits, *shifts

    harness.check(fn, lambda k: special_pairs(dtype))


def test_in_place_operators():
    def fn(a, b, x):
        a &= b
        a ^= 5
        a <<= 2
        a >>= b
        a //= 3
        x += a
        x **= 2
        return x.lt_(3)

    harness.check(
        fn, lambda k: (random(9, dtype=torch.int32), random(9, dtype=torch.uint8), random(9))
    )


def test_promotion():
    def fn(small, half, wide):
        wrapped = small + 300, small == 257, small < 200
        # Only products and quotients read a scalar in float32.
        rounded = half * 1e5, half / 1e5, half + 7e4, half * wide, wide * half
        return small * 0.5, small + half, small + wide, small > 2.5, *wrapped, *rounded

    def make(k):
        wide = torch.tensor(1e5 + k, dtype=torch.float64)
        return random(21, dtype=torch.int8), random(21, dtype=torch.float16) / 100, wide

    harness.check(fn, make)


def test_sign_of_zero():
    def fn(a, b):
        results = a + b, a - b, a * b, a // b, a % b, a**3, a**0.5, a**2.5, a**-1.5
        return [result.nan_to_num().signbit() for result in results]

    harness.check(fn, lambda k: special_pairs(torch.float32))


@over_layouts
def test_layouts(make):
    harness.check(lambda a, b: (a + b, a * 2, a < b, *divide(a, b)), lambda k: (make(k), make(k)))


def test_symbolic_sizes_and_numbers():
    def fn(x, i):
        n = x.shape[0]
        return x * n, x / n, x.add(i, alpha=n), x.abs() ** n, i // n, i % n, i < n, i << n

    harness.check(
        fn, lambda k: (random(3 + k, 11 + k), random(11 + k, dtype=torch.int64)), dynamic=True
    )
