// Strides, extents and arguments.

#include "llvmjit/Support/Tensor.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace llvmjit {

Expr Layout::extent() const {
  if (std::ranges::count(sizes, Expr(0)))
    return 0;
  Expr last = offset;
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    last += (sizes[dim] - 1) * strides[dim];
  return last + 1;
}

Exprs denseStrides(std::span<const Expr> sizes, std::span<const unsigned> order) {
  Exprs strides(sizes.size());
  Expr stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    strides[*dim] = stride;
    if (sizes[*dim] != 0)
      stride *= sizes[*dim];
  }
  return strides;
}

Exprs contiguousStrides(std::span<const Expr> sizes) {
  std::vector<unsigned> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return denseStrides(sizes, order);
}

bool Argument::operator==(const Argument &other) const {
  const auto *a = getIf<double>(), *b = other.getIf<double>();
  return a && b ? std::bit_cast<uint64_t>(*a) == std::bit_cast<uint64_t>(*b) : value == other.value;
}

} // namespace llvmjit
