// Gives each reduction a shape that vectorizes, threads and rounds well.

#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Passes.h"
#include "llvmjit/Transforms/Stage.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_REWRITEREDUCTIONS
#include "llvmjit/Transforms/Passes.h.inc"

namespace {

/// A 3 by 3 window.
constexpr int64_t maxUnrolled = 9;
/// Below this many elements, one thread is as fast as several.
constexpr double minSplitElements = 1 << 16;
constexpr int64_t chunkElements = 1 << 13;
/// Partial results that a kernel keeps side by side in vector registers.
constexpr int64_t lanes = 64;
/// Terms that one float32 accumulator takes before its rounding error outgrows eager's.
constexpr int64_t maxFloatTerms = 1024;

class Rewriter {
public:
  explicit Rewriter(ReduceOp op)
      : op(op), stage(op), builder(op), loc(op.getLoc()), type(op.getType().getElementType()) {
    for (int32_t dim : op.getDims())
      extent *= stage.sizes[dim];
  }

  /// Appends the reductions that replace this one to `worklist`, with whether they may be split.
  void run(bool maySplit, SmallVectorImpl<std::pair<ReduceOp, bool>> &worklist) {
    Value replacement;
    if (op.getType().isEmpty()) {
      replacement = UndefinedOp::create(builder, loc, op.getType());
    } else if (extent.constant().value_or(INT64_MAX) <= maxUnrolled) {
      replacement = unroll();
    } else {
      order = stage.loopOrder();
      if (maySplit && needsSplit()) {
        replacement = split();
        auto outer = replacement.getDefiningOp<ReduceOp>();
        worklist.emplace_back(outer, false);
        worklist.emplace_back(outer.getInput().getDefiningOp<ReduceOp>(), true);
      } else if (needsWidening()) {
        Value wide = createCast(builder, loc, op.getInput(), DType::F64);
        Value total = reduce(wide, op.getDims());
        total.getDefiningOp<ReduceOp>().setTriangleAttr(op.getTriangleAttr());
        replacement = createCast(builder, loc, total, DType::F32);
      } else {
        return;
      }
    }
    op.replaceAllUsesWith(replacement);
    op.erase();
  }

private:
  Value identity() { return createConstant(builder, loc, getIdentity(op.getCombiner(), type)); }

  Value reduce(Value input, ArrayRef<int32_t> dims) {
    return createReduce(builder, loc, op.getCombiner(), input, dims);
  }

  Value combine(Value total, Value term) {
    if (op.getCombiner() != Combiner::nanmax)
      return createElementwise(builder, loc, getCombiningOpName(op.getCombiner()), {total, term},
                               type);
    NamedAttribute greater("predicate", PredicateAttr::get(op.getContext(), Predicate::gt));
    Value wins = createElementwise(builder, loc, CompareOp::getOperationName(), {term, total},
                                   builder.getI1Type(), greater);
    return createElementwise(builder, loc, SelectOp::getOperationName(), {wins, term, total}, type);
  }

  Value unroll() {
    const Exprs &sizes = op.getType().getSizes();
    Value total = identity();
    for (int64_t term = 0; term < extent.constantTerm(); ++term) {
      Exprs map = identityMap(sizes.size());
      int64_t stride = extent.constantTerm();
      for (int32_t dim : op.getDims()) {
        int64_t size = stage.sizes[dim].constantTerm();
        map.insert(map.begin() + dim, term / (stride /= size) % size);
      }
      Value element = createReindex(builder, loc, op.getInput(), sizes, map);
      // A sum starts from zero, which clears the sign of a negative zero.
      bool needsIdentity =
          op.getCombiner() == Combiner::sum || op.getCombiner() == Combiner::nanmax;
      total = term || needsIdentity ? combine(total, element) : element;
    }
    return createReindex(builder, loc, total, sizes, identityMap(typeOf(total).getRank()));
  }

  /// Whether the vector lanes hold different results, not parts of one.
  bool runsAcrossRows() const { return stage.isParallel(order.back()); }

  bool needsSplit() {
    if (op.getTriangle())
      return false;
    Expr results = product(op.getType().getSizes());
    double tasks = estimate(results) / (runsAcrossRows() ? lanes : 1);
    if (!upperBound(extent))
      return results.isConstant() && tasks < 4;
    if (estimate(stage.sizes) < minSplitElements)
      return false;
    // Going down long columns takes only a few cache lines from each page.
    if (runsAcrossRows())
      return estimate(extent) > maxFloatTerms;
    return tasks < 16 && estimate(extent) > 2 * chunkElements;
  }

  /// Keeps the outermost reduced dimension, or its chunks, and reduces that afterwards.
  Value split() {
    unsigned outer = *llvm::find_if(order, [&](unsigned dim) { return !stage.isParallel(dim); });
    Exprs sizes = stage.sizes;
    Expr length = std::exchange(sizes[outer], 1), inner = 1;
    for (unsigned dim : order)
      if (runsAcrossRows() || !stage.isParallel(dim))
        inner *= sizes[dim];
    SmallVector<int32_t> dims(op.getDims());
    Value input = op.getInput();
    int32_t kept = int32_t(outer - llvm::count_if(dims, [&](unsigned dim) { return dim < outer; }));
    Expr others = floorDiv(extent, length);
    int64_t chunk =
        std::clamp<int64_t>(int64_t(chunkElements / std::max(estimate(inner), 1.0)) / lanes * lanes,
                            lanes, runsAcrossRows() ? maxFloatTerms : chunkElements);
    // One chunk of all of it would be the same reduction again.
    if (!others.isConstant() || others.constantTerm() >= maxFloatTerms ||
        isNonNegative(chunk - length)) {
      llvm::erase(dims, int32_t(outer));
    } else {
      Exprs map = identityMap(sizes.size() + 1);
      map[outer] = map[outer] * chunk + map[outer + 1];
      map.erase(map.begin() + outer + 1);
      sizes[outer] = ceilDiv(length, chunk);
      sizes.insert(sizes.begin() + outer + 1, min(length, chunk));
      input = createReindex(builder, loc, input, sizes, map, {}, identity());
      for (int32_t &dim : dims)
        dim += dim >= int32_t(outer);
    }
    return reduce(reduce(input, dims), kept);
  }

  bool needsWidening() {
    return op.getCombiner() == Combiner::sum && type.isF32() &&
           upperBound(extent).value_or(INT64_MAX) > maxFloatTerms * (runsAcrossRows() ? 1 : lanes);
  }

  ReduceOp op;
  Stage stage;
  OpBuilder builder;
  Location loc;
  Type type;
  Expr extent = 1;
  Dims order;
};

struct RewriteReductions : impl::RewriteReductionsBase<RewriteReductions> {
  void runOnOperation() override {
    SmallVector<std::pair<ReduceOp, bool>> worklist;
    for (ReduceOp op : getOperation().getOps<ReduceOp>())
      worklist.emplace_back(op, true);
    // Last first: until it is unrolled, a reduction ends the search for what a later one reads.
    while (!worklist.empty()) {
      auto [op, maySplit] = worklist.pop_back_val();
      Rewriter(op).run(maySplit, worklist);
    }
    eraseDeadOps(*getOperation().getBody());
  }
};

} // namespace
} // namespace llvmjit
