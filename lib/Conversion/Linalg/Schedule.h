// How a kernel runs on a CPU: the tiles of its shared loops, and the loop nests within a tile.
#pragma once

#include "llvmjit/Transforms/Stage.h"

namespace llvmjit {

/// Stages with the same sizes that run in one nest, passing their values in registers.
struct Nest {
  std::vector<Stage> stages;
  /// What all of them evaluate.
  std::vector<Access> evaluations;
  /// The stage that decides the loops: a reduction, if there is one.
  const Stage &leader() const;
};

struct Schedule {
  explicit Schedule(trace::KernelOp kernel);

  /// Whether `buffer` lives for one tile only.
  bool isScratch(mlir::Value buffer) const { return buffer.getParentRegion() == region; }
  /// Whether `buffer` is read anywhere but in the nest that writes it.
  bool isStored(mlir::Value buffer) const { return !isScratch(buffer) || scratch.contains(buffer); }

  /// The strides of a scratch buffer, the shared loop (or -1) of each dimension, and its place.
  struct Scratch {
    Exprs strides;
    llvm::SmallVector<int> loops;
    Expr byteOffset, elements;
  };

  mlir::Region *region;
  std::vector<Nest> nests;
  /// For each shared loop: its length, that of a tile, and the number of tiles.
  Exprs sizes, tile, counts;
  /// Whether a tile is longer than one along a loop only if it spans all the loops after that.
  bool tilesAreRows = true;
  /// Whether the nests that have a triangle may stop at the tile's last row.
  bool skipsTriangles = false;
  llvm::DenseMap<mlir::Value, Scratch> scratch;
  Expr scratchBytes, work;

private:
  void formNests(trace::KernelOp kernel);
  void chooseTile();
  void chooseElementwiseTile();
  bool isReadOutside(const Nest &nest, mlir::Value buffer,
                     llvm::function_ref<bool(const Nest &)> isExcused) const;
  void layOutScratch();
};

} // namespace llvmjit
