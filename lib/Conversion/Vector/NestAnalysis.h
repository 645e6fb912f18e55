// What the vectorizer needs to know of a linalg.generic, and its choice of loop and width.
#pragma once

#include "mlir/IR/OpDefinition.h"

namespace llvmjit {

/// The largest stride that is read or written as whole vectors, with shuffles.
constexpr int64_t maxShuffledStride = 4;

struct NestAnalysis {
  /// An operand of the generic, as an address in a flat buffer.
  struct Operand {
    mlir::Value buffer;
    mlir::OpFoldResult offset;
    /// For each loop; null where the operand does not move.
    llvm::SmallVector<mlir::OpFoldResult> strides;
    /// For a reduction, the value that it starts from.
    mlir::Value identity;
    /// It is contiguous along `across`, and is read from a transposed copy.
    bool isTransposed = false;
  };

  /// Fails, with a diagnostic, unless `generic` has the form that outlined kernels have.
  /// Erases the `linalg.fill`s that it takes the identities from.
  static mlir::FailureOr<NestAnalysis> analyze(mlir::Operation *generic, unsigned vectorBits,
                                               bool forGpu);

  /// A bit for each loop that the value may change along.
  uint64_t loopsOf(mlir::Value value) const { return dependences.lookup(value); }

  /// The most iterations that a loop has, as far as is known.
  double likelyLengthOf(unsigned loop) const;

  /// A GPU thread has no use for several registers at once, or for rearranging them.
  bool forGpu;
  mlir::Block *body;
  llvm::SmallVector<Operand> operands;
  unsigned inputCount;
  llvm::SmallVector<mlir::OpFoldResult> lengths;
  llvm::SmallVector<bool> isParallel;
  llvm::DenseMap<mlir::Value, uint64_t> dependences;
  unsigned branches = 0;

  /// The loop that runs across vector lanes, if any does.
  std::optional<unsigned> axis;
  /// The loop just outside the axis, if operands are transposed. Their copies have `copyRows` rows
  /// of `copyPitch` elements, and are made in squares of `copySquare`.
  std::optional<unsigned> across;
  int64_t copyRows = 0, copyPitch = 0, copySquare = 0;
  /// A short loop within the axis, which `order` leaves out. It is unrolled, and its results are
  /// shuffled together, so that they can be stored as whole vectors.
  std::optional<unsigned> interleaved;
  /// The lanes of one register, and of the several that the main loop handles at once.
  unsigned lanes = 1, mainLanes = 1;
  /// All loops, outermost first. The results of reductions stay in registers from `firstReduced`.
  llvm::SmallVector<unsigned> order;
  size_t firstReduced;
};

} // namespace llvmjit
