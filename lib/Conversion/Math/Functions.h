// The inlined math functions. Each emits the arithmetic for its namesake in C's math library.

#ifndef LLVMJIT_CONVERSION_MATH_FUNCTIONS_H
#define LLVMJIT_CONVERSION_MATH_FUNCTIONS_H

#include "Lanes.h"

#include <limits>

namespace llvmjit::inlined {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

/// Adding this to a number of magnitude below 2^22 (f64: 2^51) rounds it to an integer, and leaves
/// that integer in the low bits of the sum's encoding.
inline double roundingShift(Real like) { return like.pick(0x1.8p23, 0x1.8p52); }

/// The unevaluated sum `high + low`, which carries about twice the precision of its format.
struct Extended {
  Real high, low;
};

/// a + b, exactly, if `a` is zero or has the larger exponent.
inline Extended exactSum(Real a, Real b) {
  Real high = a + b;
  return {high, (a - high) + b};
}

/// a * b, exactly, barring overflow and underflow.
inline Extended exactProduct(Real a, Real b) {
  Real high = a * b;
  return {high, fma(a, b, -high)};
}

// Exponential.cpp
Real exp(Real x);
Real exp2(Real x);
Real expm1(Real x);
Real sinh(Real x);
Real cosh(Real x);
Real tanh(Real x);
Real erf(Real x);
Real erfc(Real x);
Real pow(Real x, Real y);

// Logarithm.cpp
Real log(Real x);
Real log2(Real x);
Real log10(Real x);
Real log1p(Real x);
Real asinh(Real x);
Real acosh(Real x);
Real atanh(Real x);
/// log2 of a non-negative f32, as an f64 that is good to 35 bits.
Real log2Widened(Real x);
/// log of a non-negative f64, good to 63 bits. `low` is meaningless if `high` is not finite.
Extended logExtended(Real x);

// Trigonometric.cpp
Real sin(Real x);
Real cos(Real x);
Real tan(Real x);
Real asin(Real x);
Real acos(Real x);
Real atan(Real x);
Real atan2(Real y, Real x);

} // namespace llvmjit::inlined

#endif // LLVMJIT_CONVERSION_MATH_FUNCTIONS_H
