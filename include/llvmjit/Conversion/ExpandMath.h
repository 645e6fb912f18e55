// Inlines the transcendental ops of the math dialect as plain arithmetic. See docs/math.md.

#ifndef LLVMJIT_CONVERSION_EXPANDMATH_H
#define LLVMJIT_CONVERSION_EXPANDMATH_H

namespace mlir {
class Operation;
} // namespace mlir

namespace llvmjit {

/// What the expansions may assume of the processor. It changes their speed, not their results.
struct MathTarget {
  /// `llvm.ldexp` on a vector is one instruction (as with AVX-512) instead of a call per lane.
  bool nativeScale = false;
};

/// Replaces the transcendental ops under `root` that work on scalars or 1-D vectors of f32 or f64.
/// Results are within 3.5 ULP, with denormals, infinities, NaN and signed zeros as in libm.
///
/// The arith, func, LLVM, math, scf and vector dialects must be loaded. Rare inputs go to libm,
/// whose functions get declared in the enclosing module: no other thread may be using that module.
void expandMath(mlir::Operation *root, MathTarget target);

} // namespace llvmjit

#endif // LLVMJIT_CONVERSION_EXPANDMATH_H
