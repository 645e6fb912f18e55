// Tiles are small enough that what one stage leaves for the next stays in the first-level cache,
// and large enough that starting one costs nothing.

#include "Schedule.h"

#include "llvmjit/Runtime/Abi.h"
#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Blocking.h"

#include <numeric>

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {
namespace {

constexpr int64_t tileElements = 4096;
/// A tile holds a multiple of this along a loop that is vectorized.
constexpr int64_t vectorElements = 64;
constexpr int64_t maxScatterRows = 8;
constexpr size_t maxNestEvaluations = 384;
/// Of moving one byte, in the units of costOf.
constexpr int64_t byteCost = 1;
constexpr int64_t productsPerCost = 2;

bool writes(const Stage &stage, Value buffer) {
  auto alloc = stage.target.getDefiningOp<AllocOp>();
  return stage.target == buffer || (alloc && alloc.getReuse() == buffer);
}

/// Whether `stage` must run after, and not merely no earlier than, the stages of `nest`.
enum class Order : uint8_t { Free, NotBefore, After };

Order orderAgainst(const Nest &nest, const Stage &stage, ArrayRef<Access> evaluations) {
  Order order = Order::Free;
  for (const Stage &earlier : nest.stages) {
    for (const Access &read : evaluations) {
      if (read.tensor != earlier.target)
        continue;
      if (earlier.reduced || read.address() != earlier.write().address())
        return Order::After;
      order = Order::NotBefore;
    }
    if (earlier.target == stage.target)
      return Order::After;
  }
  if (llvm::any_of(nest.evaluations,
                   [&](const Access &read) { return writes(stage, read.tensor); }))
    return Order::NotBefore;
  return order;
}

bool hasSameLoops(const Stage &a, const Stage &b) {
  return !a.contraction && !b.contraction && a.sizes == b.sizes && a.shared() == b.shared() &&
         (!a.reduced || !b.reduced || (a.reduced == b.reduced && a.triangle == b.triangle));
}

/// A length near `wanted` that is a multiple of `unit` and, if one does, divides `size`.
Expr fitTile(const Expr &size, const Expr &wanted, int64_t unit) {
  Expr length = min(size, max(floorDiv(wanted, unit), 1) * unit);
  if (!size.isConstant() || !length.isConstant())
    return length;
  int64_t whole = size.constantTerm(), near = length.constantTerm();
  if (whole < near * 3 / 2)
    return whole;
  for (int64_t candidate = near; candidate * 2 > near; candidate -= unit)
    if (whole % candidate == 0)
      return candidate;
  return near;
}

/// The degree of a stride and its leading coefficient. These order products of sizes exactly, where
/// an estimate could take a size such as `s0 - s1` for zero.
std::pair<size_t, int64_t> growthOf(const Expr &stride) {
  if (stride.isConstant())
    return {0, stride.constantTerm()};
  const Expr::Term &leading = stride.terms().front();
  return {leading.factors.size(), std::abs(leading.coefficient)};
}

Expr workOfContraction(const Stage &stage) {
  Expr work = floorDiv(product(stage.sizes), productsPerCost);
  for (const Access &access : stage.reads()) {
    Expr address = access.address(), bytes = byteSize(typeOf(access.tensor).getDType());
    for (auto [dim, size] : llvm::enumerate(stage.sizes))
      bytes *= address.usesDim(dim) ? size : 1;
    work += bytes * byteCost;
  }
  return work;
}

} // namespace

const Stage &Nest::leader() const {
  auto found = llvm::find_if(stages, [](const Stage &stage) { return stage.reduced.has_value(); });
  return found == stages.end() ? stages.front() : *found;
}

Schedule::Schedule(KernelOp kernel) : region(&kernel.getRegion()) {
  formNests(kernel);
  chooseTile();
  layOutScratch();
  // What such a nest leaves out must be missed only by others that leave it out too.
  auto hasTriangle = [](const Nest &nest) { return !nest.leader().triangle.empty(); };
  skipsTriangles = llvm::all_of(nests, [&](const Nest &nest) {
    return !hasTriangle(nest) || llvm::all_of(nest.stages, [&](const Stage &stage) {
      return stage.reduced ||
             (isScratch(stage.target) && !isReadOutside(nest, stage.target, hasTriangle));
    });
  });
  for (const Nest &nest : nests) {
    if (nest.leader().contraction) {
      work += workOfContraction(nest.leader());
      continue;
    }
    int64_t cost = 0;
    for (const Access &access : nest.evaluations) {
      Operation *op = access.tensor.getDefiningOp();
      if (!access.position.empty())
        cost += isLazy(op) ? costOf(op) : byteCost * byteSize(typeOf(access.tensor).getDType());
    }
    for (const Stage &stage : nest.stages)
      cost += stage.reduced ? 1 : byteCost * byteSize(typeOf(stage.target).getDType());
    work += product(nest.leader().sizes) * cost;
  }
}

void Schedule::formNests(KernelOp kernel) {
  for (WriteOp write : kernel.getOps<WriteOp>()) {
    Stage stage(write);
    std::vector<Access> evaluations = stage.evaluations();
    Nest *home = nullptr;
    for (Nest &nest : llvm::reverse(nests)) {
      Order order = orderAgainst(nest, stage, evaluations);
      if (order != Order::After && hasSameLoops(nest.leader(), stage) &&
          nest.evaluations.size() + evaluations.size() <= maxNestEvaluations)
        home = &nest;
      if (home || order != Order::Free)
        break;
    }
    home = home ? home : &nests.emplace_back();
    home->stages.push_back(stage);
    llvm::append_range(home->evaluations, evaluations);
  }
}

bool Schedule::isReadOutside(const Nest &nest, Value buffer,
                             function_ref<bool(const Nest &)> isExcused) const {
  return llvm::any_of(nests, [&](const Nest &other) {
    return &other != &nest && !(isExcused && isExcused(other)) &&
           llvm::any_of(other.evaluations,
                        [&](const Access &access) { return access.tensor == buffer; });
  });
}

void Schedule::chooseTile() {
  auto first = llvm::find_if(nests, [](const Nest &nest) { return nest.leader().contraction; });
  if (first == nests.end()) {
    chooseElementwiseTile();
  } else {
    const Stage &stage = first->leader();
    Blocking blocking(stage.contraction);
    for (unsigned dim : stage.shared()) {
      sizes.push_back(stage.sizes[dim]);
      tile.push_back(blocking.tile[dim]);
    }
    tilesAreRows = false;
  }
  for (auto [size, length] : llvm::zip(sizes, tile))
    counts.push_back(ceilDiv(size, length));
}

// From the innermost shared loop outwards, each takes as much as the tile still has room for.
void Schedule::chooseElementwiseTile() {
  const Nest &largest = *llvm::max_element(nests, [](const Nest &a, const Nest &b) {
    return estimate(a.leader().sizes) < estimate(b.leader().sizes);
  });
  const Stage &stage = largest.leader();
  Dims shared = stage.shared(), order = stage.loopOrder();
  Expr elements = 1;
  for (unsigned dim : order)
    if (!llvm::is_contained(shared, dim))
      elements *= stage.sizes[dim];
  // A scatter keeps nothing between its rows, so narrow tiles would only break up its reads.
  if (!stage.indices.empty())
    elements = min(elements, maxScatterRows);
  for (unsigned dim : shared)
    sizes.push_back(stage.sizes[dim]);
  tile.assign(sizes.size(), 1);
  for (size_t loop = sizes.size(); loop-- > 0;) {
    bool isVectorized = shared[loop] == order.back();
    tile[loop] =
        fitTile(sizes[loop], floorDiv(tileElements, elements), isVectorized ? vectorElements : 1);
    // A tile takes whole vectors even when it is full.
    tilesAreRows &= !isVectorized || loop + 1 == sizes.size();
    elements *= sizes[loop];
  }

  // A transposition gets square tiles, so that it uses all of each cache line that it reads.
  if (!shared.empty() && shared.back() == order.back()) {
    for (const Access &read : stage.reads()) {
      Expr address = read.address();
      const auto *across =
          llvm::find_if(shared, [&](unsigned dim) { return strideAlong(address, dim) == Expr(1); });
      if (across == shared.end() || estimate(strideAlong(address, order.back()).value_or(0)) <= 4)
        continue;
      size_t loop = across - shared.begin();
      if (product(tile).isConstant() &&
          estimate(tile[loop]) >= std::min<double>(estimate(sizes[loop]), 16))
        continue;
      tile.assign(sizes.size(), 1);
      tile.back() = fitTile(sizes.back(), vectorElements, vectorElements);
      tile[loop] = fitTile(sizes[loop], vectorElements, 16);
      tilesAreRows = false;
    }
  }
}

void Schedule::layOutScratch() {
  for (const Nest &nest : nests) {
    for (const Stage &stage : nest.stages) {
      if (!isScratch(stage.target) ||
          (!stage.reduced && !isReadOutside(nest, stage.target, nullptr)))
        continue;
      trace::TensorType type = typeOf(stage.target);
      Scratch &layout = scratch[stage.target];
      Dims shared = stage.shared(), order(type.getRank());
      for (const Expr &index : stage.map) {
        const auto *found =
            llvm::find_if(shared, [&](unsigned d) { return index == Expr::dim(d); });
        layout.loops.push_back(found == shared.end() ? -1 : int(found - shared.begin()));
      }
      std::iota(order.begin(), order.end(), 0);
      llvm::stable_sort(order, [&](unsigned a, unsigned b) {
        return growthOf(type.getStrides()[a]) < growthOf(type.getStrides()[b]);
      });
      layout.strides.resize(type.getRank());
      layout.elements = 1;
      for (unsigned dim : order) {
        layout.strides[dim] = layout.elements;
        layout.elements *= layout.loops[dim] < 0 ? type.getSizes()[dim] : tile[layout.loops[dim]];
      }
      layout.byteOffset = scratchBytes;
      scratchBytes +=
          ceilDiv(layout.elements * byteSize(type.getDType()), bufferAlignment) * bufferAlignment;
    }
  }
}

} // namespace llvmjit
