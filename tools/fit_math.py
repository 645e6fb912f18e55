"""Derives the coefficients of the inlined math functions (see docs/math.md).

    python tools/fit_math.py | clang-format-22 > lib/Conversion/Math/Coefficients.h

Every table minimises the worst relative error of the finished function, not of the polynomial
inside it. Needs mpmath and numpy.
"""

from collections.abc import Callable
from decimal import Decimal, getcontext
from typing import Any

import mpmath as mp  # type: ignore[import-untyped, unused-ignore]
import numpy as np

Number = Any  # An mpmath number, or anything that converts to one.
Array = Any  # Nested lists or a numpy array of numbers.
Function = Callable[[Number], Number]
Format = Callable[[Any], Any]  # Rounds to f32 or f64.
Table = list[float]
Shape = tuple[float, int, int]  # The interval's end, and the term counts of two polynomials.

# The normal equations square the condition number of an already bad monomial basis.
mp.mp.dps = getcontext().prec = 120
SAMPLES = 200
REWEIGHTINGS = 60
GUARD = "LLVMJIT_CONVERSION_MATH_COEFFICIENTS_H"
FORMATS: dict[str, Format] = {"F32": np.float32, "F64": np.float64}


def decimals(values: Array) -> Array:
    """Converts to an array of Decimal, whose arithmetic is much faster than mpmath's."""
    return np.vectorize(lambda v: Decimal(str(v)), otypes=[object])(np.array(values, dtype=object))


def nodes(low: Number, high: Number) -> list[Number]:
    """Chebyshev nodes: dense near the ends, where the error of a best fit swings fastest."""
    angles = (mp.pi * (i + 0.5) / SAMPLES for i in range(SAMPLES))
    return [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]


def least_squares(rows: Array, targets: Array, weights: Array) -> Array:
    weighted = rows.T * weights
    system = np.column_stack([weighted @ rows, weighted @ targets])
    for i in range(len(system)):
        system[i] /= system[i, i]
        for j in range(len(system)):
            if j != i:
                system[j] -= system[j, i] * system[i]
    return system[:, -1]


def minimax(
    rows: Array, targets: Array, dtype: Format, denominator: Function = lambda c: 1
) -> tuple[Table, float]:
    """Returns the c of type `dtype` that minimises max |(rows c - targets) / denominator(c)|.

    Lawson's iteration: solve by least squares, raise each sample's weight in proportion to its
    error, repeat. A rational fit stays linear by using the previous round's denominator. The
    coefficients are then rounded one at a time, so that the later ones make up for the earlier.
    """
    rows, targets = decimals(rows), decimals(targets)
    weights, scale = decimals([1] * SAMPLES), 1
    for step in range(REWEIGHTINGS):
        c = least_squares(rows, targets, weights / scale**2)
        scale = denominator(c)
        # The first rounds only let the denominator settle.
        if step >= 5:
            weights *= abs((rows @ c - targets) / scale)
            weights /= weights.sum()
    for i in range(len(c)):
        c[i:] = least_squares(rows[:, i:], targets - rows[:, :i] @ c[:i], weights / scale**2)
        c[i] = Decimal(float(dtype(c[i])))
    return [float(v) for v in c], float(max(abs((rows @ c - targets) / denominator(c))))


def polynomial(
    function: Function,
    interval: tuple[Number, Number],
    head: Function,
    powers: range,
    dtype: Format,
) -> tuple[Table, float]:
    """Fits function(x) = head(x) + sum(c[i] * x ** powers[i])."""
    xs = nodes(*interval)
    ys = [function(x) for x in xs]
    rows = [[x**k / y for k in powers] for x, y in zip(xs, ys, strict=True)]
    return minimax(rows, [1 - head(x) / y for x, y in zip(xs, ys, strict=True)], dtype)


def saturating(
    function: Function, limit: float, p_terms: int, r_terms: int, dtype: Format
) -> tuple[Table, Table, float]:
    """Fits function(x) = N / (N + (limit - x) R(x)), where N = x + x^2 P(x)."""
    # At the limit the result is 1 whatever the coefficients: an error there would stall the fit.
    xs = nodes(0, 0.99 * limit)
    ys = [function(x) for x in xs]
    p_basis = [[x ** (k + 2) for k in range(p_terms)] for x in xs]
    r_basis = [[(limit - x) * x**k for k in range(r_terms)] for x in xs]
    rows = [[v * (1 - 1 / y) for v in p] + r for p, r, y in zip(p_basis, r_basis, ys, strict=True)]
    targets = [x * (1 / y - 1) for x, y in zip(xs, ys, strict=True)]
    basis, head = decimals([p + r for p, r in zip(p_basis, r_basis, strict=True)]), decimals(xs)
    c, error = minimax(rows, targets, dtype, lambda c: head + basis @ c)
    return c[:p_terms], c[p_terms:], error


def rational(
    function: Function, limit: float, head: Function, p_terms: int, q_terms: int, dtype: Format
) -> tuple[Table, Table, float]:
    """Fits function(x) = head(x) + x P(x) / Q(x) on [0, limit], where Q(0) = 1."""
    xs = nodes(0, limit)
    ys = [function(x) for x in xs]
    targets = [1 - head(x) / y for x, y in zip(xs, ys, strict=True)]
    q_basis = [[x**k for k in range(1, q_terms)] for x in xs]
    rows = [
        [x ** (k + 1) / y for k in range(p_terms)] + [-target * v for v in q]
        for x, y, target, q in zip(xs, ys, targets, q_basis, strict=True)
    ]
    basis = decimals(q_basis)
    c, error = minimax(rows, targets, dtype, lambda c: 1 + basis @ c[p_terms:])
    return c[:p_terms], [1.0, *c[p_terms:]], error


def print_table(name: str, coefficients: Table, error: float) -> None:
    values = ", ".join(repr(c) for c in coefficients)
    print(f"// Relative error {error:.1e}.\ninline constexpr double {name}[] = {{{values}}};")


def print_polynomials(
    formula: str,
    function: Function,
    interval: tuple[Number, Number],
    head: Function,
    first: int,
    step: int,
    **term_counts: int,
) -> None:
    """Prints a table per keyword, which ends in its format; powers are first, first + step, ..."""
    print(f"\n/// {formula}")
    for name, count in term_counts.items():
        powers = range(first, first + step * count, step)
        print_table(name, *polynomial(function, interval, head, powers, FORMATS[name[-3:]]))


def print_erf(**shapes: Shape) -> None:
    print("\n/// erf(x) = N / (N + (limit - x) R(x)), where N = x + x^2 P(x).")
    for suffix, (limit, p_terms, r_terms) in shapes.items():
        p, r, error = saturating(mp.erf, limit, p_terms, r_terms, FORMATS[suffix])
        print(f"inline constexpr double erfLimit{suffix} = {limit};")
        print_table(f"erfP{suffix}", p, error)
        print_table(f"erfR{suffix}", r, error)


def print_erfc(**shapes: Shape) -> None:
    print("\n/// erfc(x) = exp(-x^2) / (1 + 1.75 x + x P(x) / Q(x)), until it underflows.")
    for suffix, (limit, p_terms, q_terms) in shapes.items():
        p, q, error = rational(
            erfc_divisor, limit, lambda x: 1 + 1.75 * x, p_terms, q_terms, FORMATS[suffix]
        )
        print_table(f"erfcP{suffix}", p, error)
        print_table(f"erfcQ{suffix}", q, error)


def print_split(name: str, value: Number) -> None:
    print(f"\n/// {name} as a sum of three numbers, each the rounded remainder of those before it.")
    for suffix, dtype in FORMATS.items():
        parts: Table = []
        for _ in range(3):
            parts.append(float(dtype(float(value - mp.fsum(parts)))))
        print(f"inline constexpr double {name}{suffix}[] = {{{', '.join(map(repr, parts))}}};")


def erfc_divisor(x: Number) -> Number:
    return mp.exp(-x * x) / mp.erfc(x)


def log_ratio(s: Number) -> Number:
    return mp.log((1 + s) / (1 - s))


# Intervals are a little wider than in theory, since the reductions round their quotients.
HALF_LN2 = (-0.3467, 0.3467)
MANTISSA = (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1)
MANTISSA_RATIO = (0, 0.1716)


# fmt: off
def print_tables() -> None:
    print_split("ln2", mp.log(2))
    print_split("pi", mp.pi)
    print_polynomials("exp(r) = 1 + r P(r)", mp.exp, HALF_LN2, lambda r: 1, 1, 1,
                      expF32=5, expF64=11)
    print_polynomials("2^r = 1 + r P(r)", lambda r: 2**r, (-0.5, 0.5), lambda r: 1, 1, 1,
                      exp2F32=5, exp2F64=11, exp2ShortF64=7)
    print_polynomials("expm1(r) = r + r^2 P(r)", mp.expm1, HALF_LN2, lambda r: r, 2, 1,
                      expm1F32=5, expm1F64=11)
    print_polynomials("log(1 + f) = f + f^2 P(f)", mp.log1p, MANTISSA, lambda f: f, 2, 1,
                      logF32=8)
    print_polynomials("log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)", log_ratio, MANTISSA_RATIO,
                      lambda s: 2 * s, 3, 2, logRatioF64=7, logRatioShortF64=4)
    print_polynomials("log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2)", log_ratio,
                      MANTISSA_RATIO, lambda s: 2 * s + 2 * s**3 / 3, 5, 2, logRatioLongF64=8)
    print_polynomials("sin(r) = r + r^3 P(r^2)", mp.sin, (0, 1.58), lambda r: r, 3, 2,
                      sinF32=4, sinF64=8)
    print_polynomials("tan(r) = r + r^3 P(r^2)", mp.tan, (0, 0.795), lambda r: r, 3, 2,
                      tanF32=7, tanF64=15)
    print_polynomials("atan(r) = r + r^3 P(r^2)", mp.atan, (0, 1), lambda r: r, 3, 2,
                      atanF32=8, atanF64=20)
    print_polynomials("asin(r) = r + r^3 P(r^2)", mp.asin, (0, 0.5), lambda r: r, 3, 2,
                      asinF32=5, asinF64=12)
    print_polynomials("tanh(r) = r + r^3 P(r^2)", mp.tanh, (0, 0.1734), lambda r: r, 3, 2,
                      tanhF32=2, tanhF64=6)
    # At the limits erf is within one ULP of 1. Check any other term counts with a sweep: some
    # give a fit whose terms cancel, which the error printed here does not show.
    print_erf(F32=(3.875, 6, 6), F64=(5.90625, 24, 8))
    print_erfc(F32=(10.125, 5, 5), F64=(27.25, 11, 11))
# fmt: on


if __name__ == "__main__":
    print("// Coefficients of the inlined math functions, lowest degree first.")
    print("// Generated by tools/fit_math.py: edit that script, not this file.\n")
    print(f"#ifndef {GUARD}\n#define {GUARD}\n\nnamespace llvmjit::inlined::tables {{")
    print_tables()
    print(f"\n}} // namespace llvmjit::inlined::tables\n\n#endif // {GUARD}")
