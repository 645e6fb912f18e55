// Functions of tensor values that more than one family of rules uses.

#include "Formulas.h"

#include <numeric>

namespace llvmjit::importer {

Val tanhOfSoftplus(const Val &x) {
  // tanh(log(1 + e)) is n / (n + 2) with n = e * (e + 2). It rounds to 1 before n overflows.
  Val e = exp(atMost(x, 20));
  Val n = e * (e + 2);
  return n / (n + 2);
}

double largestFloat(DType type) {
  switch (type) {
  case DType::F16:
    return 0x1.ffcp15;
  case DType::BF16:
    return 0x1.fep127;
  case DType::F32:
    return std::numeric_limits<float>::max();
  default:
    return std::numeric_limits<double>::max();
  }
}

std::pair<int64_t, int64_t> integerRange(DType type) {
  if (type == DType::Bool || type == DType::U8)
    return {0, type == DType::Bool ? 1 : 255};
  int64_t greatest = std::numeric_limits<int64_t>::max() >> (64 - integerWidth(type));
  return {-greatest - 1, greatest};
}

Dims dimRange(unsigned begin, unsigned end) {
  Dims dims(end - begin);
  std::iota(dims.begin(), dims.end(), begin);
  return dims;
}

Val appendUnitDims(const Val &x, unsigned count) {
  return x.unsqueeze(dimRange(x.rank(), x.rank() + count));
}

Expr countAlong(const Val &x, const Dims &dims) {
  Expr count = 1;
  for (unsigned dim : dims)
    count *= x.size(dim);
  return count;
}

Val positionAlong(const Val &x, const Dims &dims) {
  Expr position = 0;
  for (unsigned dim : dims)
    position = position * x.size(dim) + Expr::dim(dim);
  return x.emitter().index(x.sizes(), position);
}

Val mean(const Val &x, const Dims &dims, bool keepDims) {
  return reduce(Fold::Sum, x, dims, keepDims) / x.emitter().integer(countAlong(x, dims), x.dtype());
}

Moments moments(const Val &x, const Dims &dims) {
  Val centre = mean(x, dims, /*keepDims=*/true);
  Val deviation = x - centre;
  return {centre, reduce(Fold::Sum, deviation * deviation, dims, /*keepDims=*/true)};
}

} // namespace llvmjit::importer
