// Functions of tensor values that more than one family of rules uses.
#pragma once

#include "../Emitter.h"

#include <limits>

namespace llvmjit::importer {

constexpr double infinity = std::numeric_limits<double>::infinity();

inline Val abs(const Val &x) { return apply("abs", {x}); }
inline Val exp(const Val &x) { return apply("exp", {x}); }
inline Val floor(const Val &x) { return apply("floor", {x}); }
inline Val log(const Val &x) { return apply("log", {x}); }
inline Val log1p(const Val &x) { return apply("log1p", {x}); }
inline Val sqrt(const Val &x) { return apply("sqrt", {x}); }
inline Val rsqrt(const Val &x) { return apply("rsqrt", {x}); }
inline Val fma(const Operand &a, const Operand &b, const Operand &c) {
  return apply("fma", {a, b, c});
}

inline Val widen(const Val &x) { return x.to(mathType(x.dtype())); }
inline Val isNan(const Val &x) { return x != x; }
inline Val isInfinite(const Val &x) { return abs(x) == infinity; }

// These keep a NaN in `x` and its sign of zero, and are one instruction each.
inline Val atLeast(const Val &x, const Operand &bound) { return where(x < bound, bound, x); }
inline Val atMost(const Val &x, const Operand &bound) { return where(x > bound, bound, x); }

inline Val logSigmoid(const Val &x) { return atMost(x, 0) - log1p(exp(-abs(x))); }
Val tanhOfSoftplus(const Val &x);

/// The greatest finite value of a float type.
double largestFloat(DType type);
/// The least and greatest values of an integer type.
std::pair<int64_t, int64_t> integerRange(DType type);
inline unsigned integerWidth(DType type) {
  return type == DType::I64 ? 64 : type == DType::I32 ? 32 : type == DType::I16 ? 16 : 8;
}

/// `begin, ..., end - 1`
Dims dimRange(unsigned begin, unsigned end);
/// `x` with `count` more dimensions of size one at its end.
Val appendUnitDims(const Val &x, unsigned count);
/// How many elements a reduction along `dims` combines.
Expr countAlong(const Val &x, const Dims &dims);
/// An int64 tensor with the sizes of `x`: each element's row-major position among `dims`.
Val positionAlong(const Val &x, const Dims &dims);

Val mean(const Val &x, const Dims &dims, bool keepDims);

/// The reduced dimensions are kept, with size one.
struct Moments {
  Val mean;
  Val squaredDeviations; ///< Their sum.
};
/// Takes two passes, so that a large mean does not cancel the spread.
Moments moments(const Val &x, const Dims &dims);

} // namespace llvmjit::importer
