// A stage: one loop nest that computes a value and stores it. Lazy ops have no loops of their own;
// they are evaluated inside each stage that uses them, at the positions it asks for.
#pragma once

#include "Trace/Trace.h"

namespace llvmjit {

using Dims = llvm::SmallVector<unsigned, 6>;

/// One element of a tensor in memory, in terms of a stage's dimensions.
struct Access {
  mlir::Value tensor;
  Exprs position;

  /// For a tensor that is not placed yet, as if it were contiguous.
  Expr address() const;
};

/// A uniform view of `trace.materialize`, `trace.update`, `trace.write` and the reductions.
struct Stage {
  explicit Stage(mlir::Operation *op);

  /// Each value that the stage evaluates or reads, once for each position. Each element of an
  /// index tensor gets an `iN` of its own. The nearest come first, and the search ends at `limit`.
  std::vector<Access> evaluations(size_t limit = SIZE_MAX) const;
  /// Those of the evaluations that are not lazy.
  std::vector<Access> reads(size_t limit = SIZE_MAX) const;
  Access write() const { return {target, map}; }

  /// The dimensions longer than one, ordered so that the last walks memory most closely. With
  /// `followWrite` the order of the tensor written comes first, otherwise only the reads count.
  Dims loopOrder(bool followWrite = true) const;
  /// Whether iterations that differ along `dim` write different elements.
  bool isParallel(unsigned dim) const;
  /// The parallel dimensions, in loop order.
  Dims parallelDims() const;

  /// The `shared` attribute, which `trace.kernel` describes.
  Dims shared() const;
  void setShared(const Dims &dims) const;

  mlir::Operation *op;
  /// Evaluated at each position of `sizes`. Of a `trace.reduce`, its input. Null if `contraction`
  /// is not.
  mlir::Value value;
  trace::ContractOp contraction;
  Exprs sizes;
  /// The result of the op or, of a `trace.write`, its destination.
  mlir::Value target;
  Exprs map;
  mlir::ValueRange indices = {};
  std::optional<trace::Combiner> combiner;
  /// The dimensions that `combiner` folds, starting from its identity. Null unless a reduction.
  std::optional<Dims> reduced;
  /// The column and the row of a reduction's `triangle`, or empty.
  llvm::ArrayRef<int32_t> triangle;
};

/// The position of a stage of `sizes` itself: `dN`, or 0 where the size is one.
Exprs ownPosition(const Exprs &sizes);

inline bool isLazy(mlir::Operation *op) { return op && op->hasTrait<trace::Lazy>(); }
inline bool isReduction(mlir::Operation *op) { return op && op->hasTrait<trace::Reduction>(); }

/// Roughly, the vector instructions that one evaluation of a lazy op takes.
unsigned costOf(mlir::Operation *op);

/// Roughly, how much code one evaluation is. LLVM's time grows faster than a function's size.
inline unsigned codeSizeOf(mlir::Operation *op) { return 1 + costOf(op) / 2; }

/// Where an op whose index map is `map` goes from `position`. `indices` stand for the `iN`.
Exprs applyMap(const Exprs &map, const Exprs &position, const Exprs &indices, const Exprs &sizes);

/// Calls `visit` with each operand of a lazy op and the position at which the op reads it, given
/// the op's own `position` in a stage of `sizes`. New `iN` are numbered from `nextIndex`.
void forEachOperand(mlir::Operation *op, const Exprs &position, const Exprs &sizes,
                    unsigned &nextIndex, llvm::function_ref<void(mlir::Value, Exprs)> visit);

/// Whether `writer` may store to the memory of `old` although `reader`, which runs no later and
/// shares its loops, reads it.
bool mayOverwrite(const Stage &writer, const Stage &reader, mlir::Value old);

void eraseDeadOps(mlir::Block &block);

} // namespace llvmjit
