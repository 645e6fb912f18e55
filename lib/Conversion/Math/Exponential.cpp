// The exponential and the functions that grow or saturate like it.
//
// The common scheme writes the result as 2^n * p(r), with n an integer and r small enough for a
// short polynomial. NaN needs no test: it passes the clamps and poisons p(r).

#include "Coefficients.h"
#include "Functions.h"

#include <numbers>

namespace llvmjit::inlined {
namespace {

using namespace tables;
using std::numbers::ln2;
using std::numbers::log2e;

/// Splits `base^x` into `2^n * base^r`, and later multiplies by that 2^n, rounding correctly into
/// the denormals and to infinity.
///
/// Very negative inputs are common (a masked softmax), and on many processors a product that
/// underflows costs a hundred cycles. So both strategies get their zero from a zero factor.
class PowerOfTwo {
public:
  /// `log2Base` is the base's binary logarithm.
  PowerOfTwo(Real input, double log2Base) : native(input.emitter->target.nativeScale) {
    int bias = input.exponentBias();
    x = atMost(input, (bias + 2) / log2Base);
    double shift = roundingShift(x);
    if (native) {
      vanishes = input < -(bias + x.mantissaBits() + 1) / log2Base;
    } else {
      // 2^n may not be representable, so it is applied in two halves, each with its own bias. At
      // the lower clamp both have an exponent field of zero, which encodes 0.0.
      x = atLeast(x, -2 * bias / log2Base);
      shift += 2 * bias;
    }
    Real shifted = log2Base == 1 ? x + shift : fma(x, log2Base, shift);
    exponent = asBits(shifted);
    if (native) {
      // The instruction behind ldexp wants n as a float, so LLVM shares this conversion with it.
      exponent = lowWord(exponent - x.encode(shift));
      n = toReal(exponent, x);
    } else {
      n = shifted - shift;
    }
  }

  Real times(Real p) const {
    if (native)
      return ldexp(select(vanishes, 0, p), exponent);
    int position = p.mantissaBits();
    Bits half = (exponent << (position - 1)) & p.encode(infinity);
    Real partial = p * asReal(half);
    return partial * asReal((exponent << position) - half);
  }

  /// The input, clamped to where the result has reached zero or infinity.
  Real x = 0;
  Real n = 0;

private:
  bool native;
  Mask vanishes{};
  Bits exponent{};
};

/// x - n * ln(2). The first product is exact, and the second restores the digits it left out.
Real subtractLn2s(Real x, Real n) {
  auto parts = x.pick(ln2F32, ln2F64);
  return fma(n, -parts[1], fma(n, -parts[0], x));
}

Real expReduced(Real r) { return fma(polynomial(r, r.pick(expF32, expF64)), r, 1); }

Real expm1Reduced(Real r) {
  Real p = polynomial(r, r.pick(expm1F32, expm1F64));
  return fma(r * r, p, r);
}

Real exp2With(Real x, llvm::ArrayRef<double> coefficients) {
  PowerOfTwo power(x, 1);
  Real r = power.x - power.n;
  return power.times(fma(polynomial(r, coefficients), r, 1));
}

/// (exp(x) - offset) / 4, with no cancellation near zero. The quarter keeps it finite until after
/// sinh and cosh have overflowed. `x` must be above -80.
Real quarterExp(Real x, double offset) {
  x = atMost(x, x.pick(89.5, 710.5));
  double shift = roundingShift(x) + x.exponentBias() - 2;
  Real shifted = fma(x, log2e, shift);
  Real p = expm1Reduced(subtractLn2s(x, shifted - shift));
  Real scale = asReal(asBits(shifted) << x.mantissaBits());
  return fma(p, scale, offset == 0 ? scale : scale - offset / 4);
}

/// Returns x itself where f(x) rounds to x, which keeps denormals and the sign of zero.
Real identityNearZero(Real x, Real f) { return select(abs(x) < 0x1p-54, x, f); }

/// x^y for a non-negative x. The exponential magnifies the error of y * log(x) up to 745 times, so
/// that product is formed with more precision than the format has.
Real powMagnitude(Real x, Real y) {
  if (x.isF32()) {
    Real logarithm = log2Widened(x);
    return toF32(exp2With(toF64(y) * logarithm, exp2ShortF64));
  }
  Extended logarithm = logExtended(x);
  auto [high, low] = exactProduct(y, logarithm.high);
  low = fma(y, logarithm.low, low);
  // Where the result is zero or infinite anyway, the low part may be huge or NaN.
  low = select(abs(high) < 1000, low, 0);
  PowerOfTwo power(high, log2e);
  return power.times(expReduced(subtractLn2s(power.x, power.n) + low));
}

} // namespace

Real exp(Real x) {
  PowerOfTwo power(x, log2e);
  return power.times(expReduced(subtractLn2s(power.x, power.n)));
}

Real exp2(Real x) { return exp2With(x, x.pick(exp2F32, exp2F64)); }

Real expm1(Real x) { return identityNearZero(x, quarterExp(atLeast(x, -40), 1) * 4); }

Real sinh(Real x) {
  // With e = expm1(|x|), sinh |x| = (e + e / (e + 1)) / 2, a sum of positive terms.
  Real quarter = quarterExp(abs(x), 1);
  Real magnitude = fma(quarter, 2, quarter / fma(quarter, 2, 0.5));
  return identityNearZero(x, copysign(magnitude, x));
}

Real cosh(Real x) {
  Real quarter = quarterExp(abs(x), 0);
  return fma(quarter, 2, 0.125 / quarter);
}

Real tanh(Real x) {
  // With x = n ln(2) / 2 + r, the addition theorem joins tanh(r) to (2^n - 1) / (2^n + 1) in one
  // division. It holds for either sign, and its result never exceeds 1.
  double limit = x.pick(10, 20);
  x = atLeast(atMost(x, limit), -limit);
  double shift = roundingShift(x) + x.exponentBias();
  Real shifted = fma(x, 2 * log2e, shift);
  // One part of ln(2) is enough, because tanh flattens faster than the error grows with n.
  Real r = fma(shifted - shift, -ln2 / 2, x);
  Real z = r * r;
  Real t = r * fma(polynomial(z, x.pick(tanhF32, tanhF64)), z, 1);
  Real scale = asReal(asBits(shifted) << x.mantissaBits());
  // Negating 1 - 2^n gives -0 for n = 0, and adding that keeps the sign of a zero.
  Real below = -(1 - scale);
  Real above = scale + 1;
  Real numerator = fma(t, above, below);
  return numerator / fma(t, below, above);
}

Real erf(Real x) {
  // erf = N / (N + (limit - x) R). Unlike in a plain ratio of polynomials, the rounding errors of N
  // cancel as the result nears 1, so one formula serves the whole range and ends at exactly 1.
  double limit = x.pick(erfLimitF32, erfLimitF64);
  Real a = atMost(abs(x), limit);
  Real p = polynomial(a, x.pick(erfPF32, erfPF64));
  Real r = polynomial(a, x.pick(erfRF32, erfRF64));
  Real n = fma(a * a, p, a);
  return copysign(n / fma(limit - a, r, n), x);
}

Real erfc(Real x) {
  // The clamp is far enough out for PowerOfTwo to reach zero without an underflow.
  Real a = atMost(abs(x), x.pick(14, 38));
  // The exponential would magnify the rounding of the square hundreds of times.
  Extended exponent = exactProduct(-a, a);
  PowerOfTwo power(exponent.high, log2e);
  Real gaussian = expm1Reduced(subtractLn2s(power.x, power.n) + exponent.low) + 1;
  // The ratio is at most a fifth of the divisor, which damps its rounding errors.
  Real p = polynomial(a, x.pick(erfcPF32, erfcPF64));
  Real ratio = p / polynomial(a, x.pick(erfcQF32, erfcQF64));
  Real tail = power.times(gaussian / fma(a, 1.75, fma(a, ratio, 1)));
  Real reflected = 2 - tail;
  return select(x < 0, reflected, tail);
}

Real pow(Real x, Real y) {
  // These are 1 even where the logarithm's product would be NaN: 1^NaN, (-1)^inf, 0^0, NaN^0.
  Real a = abs(x);
  Mask isOne = a == 1;
  isOne = isOne | (y == 0);
  Real result = select(isOne, 1, powMagnitude(a, y));

  // Infinite exponents count as even integers.
  Mask isInteger = trunc(y) == y;
  Real half = y * 0.5;
  Mask isOdd = isInteger & !(trunc(half) == half);
  result = copysign(result, select(isOdd, x, 1));
  Mask undefined = x < 0;
  undefined = undefined & (x > -infinity);
  return select(undefined & !isInteger, notANumber, result);
}

} // namespace llvmjit::inlined
