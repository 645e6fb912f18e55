// Arithmetic notation for building IR, so that a math function reads as its formula.
//
// Every operator emits one op without fast-math flags and works alike on scalars and vectors of
// either width. This header also keeps the dialect headers out of the files that hold formulas.

#ifndef LLVMJIT_CONVERSION_MATH_LANES_H
#define LLVMJIT_CONVERSION_MATH_LANES_H

#include "llvmjit/Conversion/ExpandMath.h"

#include "mlir/IR/Location.h"
#include "mlir/IR/Value.h"

#include <cstdint>

namespace mlir {
class OpBuilder;
} // namespace mlir

namespace llvmjit::inlined {

/// Where the ops of one expansion go. It outlives the values that point to it.
struct Emitter {
  mlir::OpBuilder &builder;
  mlir::Location loc;
  MathTarget target;
};

/// One truth value per lane.
struct Mask {
  Emitter *emitter;
  mlir::Value value;
};

/// One wrapping integer per lane.
struct Bits {
  Bits constant(int64_t number) const;

  Emitter *emitter;
  mlir::Value value;
};

/// One floating-point number per lane, or a literal, which takes the type of the other operands.
/// At least one operand of each operation must not be a literal.
struct Real {
  Real(Emitter *emitter, mlir::Value value) : emitter(emitter), value(value) {}
  Real(double literal) : literal(literal) {}

  bool isF32() const;
  /// Chooses between two constants or tables by the width of this value.
  double pick(double f32, double f64) const { return isF32() ? f32 : f64; }
  llvm::ArrayRef<double> pick(llvm::ArrayRef<double> f32, llvm::ArrayRef<double> f64) const {
    return isF32() ? f32 : f64;
  }
  int mantissaBits() const { return isF32() ? 23 : 52; }
  int exponentBias() const { return isF32() ? 127 : 1023; }
  /// The encoding of `number` at the width of this value.
  int64_t encode(double number) const;
  Real constant(double number) const;

  Emitter *emitter = nullptr;
  mlir::Value value;
  double literal = 0;
};

Real operator+(Real a, Real b);
Real operator-(Real a, Real b);
Real operator*(Real a, Real b);
Real operator/(Real a, Real b);
Real operator-(Real a);
Real fma(Real a, Real b, Real c);
Real abs(Real a);
Real sqrt(Real a);
Real trunc(Real a);
/// Exact. Only a huge quotient or an operand that is not finite takes a call to libm.
Real fmod(Real a, Real b);
Real copysign(Real magnitude, Real sign);
/// `a * 2^exponent` for an i32 exponent. Only fast where `MathTarget::nativeScale` holds.
Real ldexp(Real a, Bits exponent);
/// Evaluates by Horner's rule; the coefficients come lowest degree first.
Real polynomial(Real x, llvm::ArrayRef<double> coefficients);

/// Comparisons are false for NaN.
Mask operator<(Real a, Real b);
Mask operator>(Real a, Real b);
Mask operator==(Real a, Real b);
Mask signBit(Real a);
Mask operator&(Mask a, Mask b);
Mask operator|(Mask a, Mask b);
Mask operator!(Mask a);
Real select(Mask mask, Real a, Real b);
Bits select(Mask mask, Bits a, Bits b);

/// Clamps that return `x` when either operand is NaN. Written as a select, each is one instruction
/// on common processors, which `arith.minimumf` and `arith.minnumf` are not.
inline Real atMost(Real x, Real limit) { return select(limit < x, limit, x); }
inline Real atLeast(Real x, Real limit) { return select(limit > x, limit, x); }

Bits operator+(Bits a, int64_t b);
Bits operator-(Bits a, Bits b);
inline Bits operator-(Bits a, int64_t b) { return a - a.constant(b); }
Bits operator&(Bits a, int64_t b);
Bits operator^(Bits a, Bits b);
Bits unsignedMin(Bits a, int64_t b);
Bits operator<<(Bits a, int count);
/// Shifts in copies of the sign bit.
Bits operator>>(Bits a, int count);

Bits asBits(Real a);
Real asReal(Bits a);
/// The low 32 bits of each lane.
Bits lowWord(Bits a);
/// Converts a signed integer to the type of `like`.
Real toReal(Bits a, Real like);
Real toF64(Real f32);
Real toF32(Real f64);

/// Returns the result of libm's `name` (`name` + "f" for f32) in the `rare` lanes, and `usual` in
/// the others. When no lane is rare, it costs one branch.
Real callLibmWhere(Mask rare, llvm::StringRef name, Real x, Real usual);

} // namespace llvmjit::inlined

#endif // LLVMJIT_CONVERSION_MATH_LANES_H
