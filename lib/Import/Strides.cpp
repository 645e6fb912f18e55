// Symbolic strides and index maps.

#include "Strides.h"

#include <algorithm>

namespace llvmjit::importer {
namespace {

using Dims = std::vector<unsigned>;

Dims longDims(const Exprs &sizes) {
  Dims dims;
  for (unsigned dim = 0; dim < sizes.size(); ++dim)
    if (sizes[dim] != 1)
      dims.push_back(dim);
  return dims;
}

/// Sets `position` along `dims`, outermost first, to that of element number `flat`.
void unflatten(Expr flat, const Exprs &sizes, std::span<const unsigned> dims, Exprs &position) {
  for (size_t i = dims.size(); i-- > 0;) {
    Expr rest = i ? floorDiv(flat, sizes[dims[i]]) : 0;
    position[dims[i]] = flat - rest * sizes[dims[i]];
    flat = rest;
  }
}

} // namespace

Exprs explainStrides(SizeEnv &env, const Exprs &sizes, const ObservedTensor &observed,
                     bool mayVary) {
  Layout layout{sizes, Exprs(observed.strides.begin(), observed.strides.end())};
  Dims order = memoryOrder(env, layout);
  Expr dense = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    int64_t stride = observed.strides[*dim];
    if (stride == 0 || sizes[*dim] == 0)
      continue;
    if (env.hint(dense) == stride)
      layout.strides[*dim] = dense;
    else if (mayVary)
      layout.strides[*dim] = env.addSize(stride);
    dense = layout.strides[*dim] * sizes[*dim];
  }
  explainIdleStrides(env, layout, observed);
  return layout.strides;
}

void explainIdleStrides(SizeEnv &env, Layout &layout, const ObservedTensor &observed) {
  auto isIdle = [&](size_t dim) { return layout.sizes[dim] == 0 || layout.sizes[dim] == 1; };
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    if (!isIdle(dim))
      continue;
    layout.strides[dim] = observed.strides[dim];
    for (size_t other = 0; other < layout.sizes.size(); ++other) {
      if (isIdle(other))
        continue;
      for (const Expr &guess : {layout.strides[other], layout.strides[other] * layout.sizes[other]})
        if (env.hint(guess) == observed.strides[dim])
          layout.strides[dim] = guess;
    }
  }
}

Dims memoryOrder(const SizeEnv &env, const Layout &layout) {
  Dims order = longDims(layout.sizes);
  std::ranges::stable_sort(order, std::greater(),
                           [&](unsigned dim) { return env.hint(layout.strides[dim]); });
  return order;
}

bool isDense(SizeEnv &env, const Layout &layout) {
  Dims order = memoryOrder(env, layout);
  Exprs dense = denseStrides(layout.sizes, order);
  auto differs = [&](unsigned dim) { return env.hint(layout.strides[dim] - dense[dim]) != 0; };
  auto guard = [&](unsigned dim) { return env.holds(eq(layout.strides[dim], dense[dim])); };
  return std::ranges::none_of(order, differs) && std::ranges::all_of(order, guard);
}

bool mayOverlapItself(SizeEnv &env, const Layout &layout) {
  Dims order = memoryOrder(env, layout);
  Expr reach = 0;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (!env.holds(gt(layout.strides[*dim], reach)))
      return true;
    reach += layout.strides[*dim] * (layout.sizes[*dim] - 1);
  }
  return false;
}

Exprs positionAt(const SizeEnv &env, const Layout &layout, const Expr &address) {
  Exprs position(layout.sizes.size());
  unflatten(address - layout.offset, layout.sizes, memoryOrder(env, layout), position);
  return position;
}

// The dimensions of both shapes fall into runs with equal products. Only a run is flattened, so a
// dimension that the reshape leaves alone maps to itself.
Exprs reshapeMap(SizeEnv &env, const Exprs &from, const Exprs &to,
                 const std::function<void(unsigned, unsigned)> &onMerge) {
  Exprs position(from.size());
  if (std::ranges::count(from, Expr(0)))
    return position;
  Dims source = longDims(from), target = longDims(to);
  for (size_t i = 0, j = 0; i < source.size() && j < target.size();) {
    size_t first = i;
    Expr have = from[source[i++]], want = to[target[j]], flat = Expr::dim(target[j++]);
    while (have != want && (i < source.size() || j < target.size())) {
      if (j == target.size() || (i < source.size() && env.hint(have) <= env.hint(want))) {
        if (onMerge)
          onMerge(source[i - 1], source[i]);
        have *= from[source[i++]];
      } else {
        flat = flat * to[target[j]] + Expr::dim(target[j]);
        want *= to[target[j++]];
      }
    }
    env.holds(eq(have, want));
    unflatten(flat, from, std::span(source).subspan(first, i - first), position);
  }
  return position;
}

} // namespace llvmjit::importer
