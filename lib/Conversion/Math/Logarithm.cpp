// The logarithms, and the inverse hyperbolic functions that are built on them.
//
// The common scheme writes x as 2^e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2), so that
// log(x) = e * ln(2) + log(1 + f) suffers no cancellation.

#include "Coefficients.h"
#include "Functions.h"

#include <numbers>

namespace llvmjit::inlined {
namespace {

using namespace tables;
using std::numbers::ln2;
using std::numbers::log2e;

constexpr double sqrtHalf = std::numbers::sqrt2 / 2;

struct Decomposed {
  Real e, f;
};

/// Subtracting the encoding of sqrt(1/2) leaves e in the exponent field; `offset` is the result.
Decomposed decomposeOffset(Bits offset, Real like) {
  int position = like.mantissaBits();
  Bits mantissa = offset & ((int64_t{1} << position) - 1);
  Real f = asReal(mantissa + like.encode(sqrtHalf)) - 1;
  // Few processors can shift or convert signed 64-bit lanes, so f64 works on its high word.
  Bits e = like.isF32() ? offset >> position : lowWord(offset >> 32) >> (position - 32);
  return {toReal(e, like), f};
}

Decomposed decomposeNormal(Real x) { return decomposeOffset(asBits(x) - x.encode(sqrtHalf), x); }

Decomposed decompose(Real x) {
  // A denormal is multiplied into the normal range, and the larger offset takes that back from e.
  constexpr double boost = 0x1p64;
  Mask denormal = x < x.pick(0x1p-126, 0x1p-1022);
  Bits boosted = asBits(x * boost) - x.encode(sqrtHalf * boost);
  return decomposeOffset(select(denormal, boosted, asBits(x) - x.encode(sqrtHalf)), x);
}

/// log(1 + f) by way of s = f / (2 + f), whose series converges in a third of the terms.
Real logByRatio(Real f, llvm::ArrayRef<double> coefficients) {
  Real s = f / (f + 2);
  Real z = s * s;
  // 2 s = f - s f, which moves the rounding error of s into the smaller term.
  Real p = polynomial(z, coefficients);
  return fma(s, fma(z, p, -f), f);
}

/// log(1 + f). For f32 a direct polynomial is cheaper than the division.
Real logReduced(Real f) {
  if (!f.isF32())
    return logByRatio(f, logRatioF64);
  Real p = polynomial(f, logF32);
  return fma(f * f, p, f);
}

/// Corrects a logarithm of `x` where `x` is zero, negative, infinite or NaN.
Real withSpecialCases(Real x, Real logarithm) {
  // Read as unsigned, the encodings of negative numbers lie above that of NaN.
  Real nonNegative = asReal(unsignedMin(asBits(x), x.encode(notANumber)));
  // This difference is no more than the logarithm for finite x, and keeps infinity and NaN.
  double largest = x.pick(std::numeric_limits<float>::max(), std::numeric_limits<double>::max());
  logarithm = atLeast(nonNegative - largest, logarithm);
  return select(x == 0, -infinity, logarithm);
}

/// log(1 + x), plus ln(2) in the `doubled` lanes. The sign of a zero result is not kept.
Real log1pDoubled(Real x, const Mask *doubled) {
  Real sum = x + 1;
  // To first order, what the sum rounded away adds this much to the logarithm.
  Real lost = (x - (sum - 1)) / sum;
  auto [e, f] = decomposeNormal(sum);
  if (doubled)
    e = select(*doubled, e + 1, e);
  return withSpecialCases(sum, fma(e, ln2, logReduced(f) + lost));
}

/// log(1 + excess), where 1 + excess approaches 2 x. Before the square of x, inside `excess`, can
/// overflow, log(2 x) takes over.
Real logOfHyperbolicSum(Real x, Real excess) {
  Mask large = x > 0x1p60;
  return log1pDoubled(select(large, x, excess), &large);
}

} // namespace

Real log(Real x) {
  auto [e, f] = decompose(x);
  return withSpecialCases(x, fma(e, ln2, logReduced(f)));
}

Real log2(Real x) {
  auto [e, f] = decompose(x);
  return withSpecialCases(x, fma(logReduced(f), log2e, e));
}

Real log10(Real x) {
  using std::numbers::log10e;
  // With few bits in the high part of log10(2), powers of ten come out as integers.
  constexpr double high = 0x1.344p-2, low = 0x1.3509f79fef312p-18;
  auto [e, f] = decompose(x);
  Real fraction = logReduced(f);
  return withSpecialCases(x, fma(e, high, fma(fraction, log10e, e * low)));
}

Real log1p(Real x) { return copysign(log1pDoubled(x, nullptr), x); }

Real asinh(Real x) {
  Real a = abs(x);
  Real excess = fma(a, a / (sqrt(fma(a, a, 1)) + 1), a);
  return copysign(logOfHyperbolicSum(a, excess), x);
}

Real acosh(Real x) {
  Real excess = x - 1;
  excess = excess + sqrt(fma(x, x, -1));
  Real result = logOfHyperbolicSum(x, excess);
  return select(x < 1, notANumber, result);
}

Real atanh(Real x) {
  Real a = abs(x);
  Real twice = a + a;
  return copysign(log1pDoubled(twice / (1 - a), nullptr) * 0.5, x);
}

Real log2Widened(Real x) {
  auto [e, f] = decompose(x);
  Real whole = toF64(withSpecialCases(x, e));
  return fma(logByRatio(toF64(f), logRatioShortF64), log2e, whole);
}

Extended logExtended(Real x) {
  // log(1 + f) = 2 s + 2/3 s^3 + s^5 P(s^2). Only the first two terms need extended precision.
  auto [e, f] = decompose(x);
  Extended divisor = exactSum(2, f);
  Real reciprocal = 1 / divisor.high;
  Real s = f * reciprocal;
  Real minusS = -s;
  Real sLow = fma(minusS, divisor.low, fma(minusS, divisor.high, f)) * reciprocal;

  constexpr double twoThirds = 2.0 / 3, twoThirdsLow = 0x1p-53 / 3;
  Extended square = exactProduct(s, s);
  Extended cube = exactProduct(square.high, s);
  Real tail = fma(square.high, polynomial(square.high, logRatioLongF64), twoThirdsLow);
  Extended cubic = exactProduct(cube.high, twoThirds);
  Real low = fma(fma(square.low, s, cube.low), twoThirds, cubic.low);
  // The derivative of the series, 2 / (1 - s^2), carries the low part of s into the result.
  low = fma(sLow + sLow, polynomial(square.high, {1, 1, 1}), low);
  low = fma(cube.high, tail, low);

  Extended fraction = exactSum(s + s, cubic.high);
  Extended whole = exactProduct(e, ln2F64[0]);
  Extended sum = exactSum(whole.high, fraction.high);
  Real rest = fma(e, ln2F64[1], whole.low) + fraction.low;
  sum = exactSum(sum.high, rest + sum.low + low);
  return {withSpecialCases(x, sum.high), sum.low};
}

} // namespace llvmjit::inlined
