// The circular functions and their inverses.
//
// sin, cos and tan subtract a multiple of pi held in three parts. That is accurate up to a limit;
// beyond it the reduction needs hundreds of digits of pi, and is left to libm.

#include "Coefficients.h"
#include "Functions.h"

#include <numbers>

namespace llvmjit::inlined {
namespace {

using namespace tables;
using std::numbers::inv_pi;
using std::numbers::pi;

/// r + r^3 P(z), where z is r^2.
Real oddSeries(Real r, Real z, llvm::ArrayRef<double> coefficients) {
  Real p = polynomial(z, coefficients);
  return fma(r * z, p, r);
}

/// x - n * pi * fraction, where `fraction` is a power of two.
Real subtractPis(Real x, Real n, double fraction) {
  for (double part : x.pick(piF32, piF64))
    x = fma(n, -part * fraction, x);
  return x;
}

/// Moves the parity of the integer in `shifted` (see roundingShift) to the sign bit.
Bits parityAsSign(Real shifted) { return asBits(shifted) << (shifted.isF32() ? 31 : 63); }

Bits signOf(Real x) { return asBits(x) & x.encode(-0.0); }

Real flipSign(Real x, Bits sign) { return asReal(asBits(x) ^ sign); }

Real withLargeArguments(llvm::StringRef name, Real x, Real magnitude, Real usual) {
  return callLibmWhere(magnitude > x.pick(0x1p17, 0x1p30), name, x, usual);
}

/// sin(r) for |r| up to pi/2.
Real sinReduced(Real r) {
  // Rounding can overshoot 1, which would make acos(cos(x)) or sqrt(1 - sin(x)^2) NaN.
  return atLeast(atMost(oddSeries(r, r * r, r.pick(sinF32, sinF64)), 1), -1);
}

/// The angle of the point (x, y) in the first quadrant, given min(x, y) / max(x, y).
Real firstQuadrantAngle(Real ratio, Mask steep) {
  Real angle = oddSeries(ratio, ratio * ratio, ratio.pick(atanF32, atanF64));
  return select(steep, pi / 2 - angle, angle);
}

/// asin(a) for a up to 1/2. In the `large` lanes, acos(a) / 2 = asin(sqrt((1 - a) / 2)) instead.
Real asinReduced(Real a, Mask large) {
  Real square = a * a;
  Real z = select(large, fma(a, -0.5, 0.5), square);
  return oddSeries(select(large, sqrt(z), a), z, a.pick(asinF32, asinF64));
}

} // namespace

Real sin(Real x) {
  Real a = abs(x);
  Real shifted = fma(a, inv_pi, roundingShift(x));
  Real result = sinReduced(subtractPis(a, shifted - roundingShift(x), 1));
  Bits sign = signOf(x);
  return withLargeArguments("sin", x, a, flipSign(result, sign ^ parityAsSign(shifted)));
}

Real cos(Real x) {
  // cos(a) = (-1)^n sin(a - (n - 1/2) pi)
  Real a = abs(x);
  Real shifted = fma(a, inv_pi, 0.5) + roundingShift(x);
  Real result = sinReduced(subtractPis(a, shifted - roundingShift(x) - 0.5, 1));
  return withLargeArguments("cos", x, a, flipSign(result, parityAsSign(shifted)));
}

Real tan(Real x) {
  Real a = abs(x);
  Real shifted = fma(a, 2 * inv_pi, roundingShift(x));
  Real r = subtractPis(a, shifted - roundingShift(x), 0.5);
  Real result = oddSeries(r, r * r, x.pick(tanF32, tanF64));
  Mask odd = signBit(asReal(parityAsSign(shifted)));
  result = select(odd, -1 / result, result);
  return withLargeArguments("tan", x, a, flipSign(result, signOf(x)));
}

Real asin(Real x) {
  Real a = abs(x);
  Mask large = a > 0.5;
  Real angle = asinReduced(a, large);
  return copysign(select(large, fma(angle, -2, pi / 2), angle), x);
}

Real acos(Real x) {
  Real a = abs(x);
  Mask large = a > 0.5;
  Real angle = copysign(asinReduced(a, large), x);
  Real nearEnds = fma(angle, 2, select(x < 0, x.constant(pi), 0));
  return select(large, nearEnds, pi / 2 - angle);
}

Real atan(Real x) {
  Real a = abs(x);
  Mask steep = a > 1;
  return copysign(firstQuadrantAngle(select(steep, 1 / a, a), steep), x);
}

Real atan2(Real y, Real x) {
  Real width = abs(x), height = abs(y);
  Mask steep = height > width;
  Real smaller = select(steep, width, height);
  Real ratio = smaller / select(steep, height, width);
  // Equal sides are the only source of 0/0, which is on the axis, and inf/inf, on the diagonal.
  Real equalRatio = select(width == 0, width, 1);
  Real angle = firstQuadrantAngle(select(width == height, equalRatio, ratio), steep);
  Real mirrored = pi - angle;
  return copysign(select(signBit(x), mirrored, angle), y);
}

} // namespace llvmjit::inlined
