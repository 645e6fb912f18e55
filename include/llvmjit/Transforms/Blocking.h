// How a `trace.contract` runs on a CPU. `--trace-assign-layouts` decides it, and leaves it on the
// op as the attribute `blocking`.
//
// A *block* of results stays in vector registers while their terms are summed. If the vectors lie
// along a dimension of the result, each step loads a few vectors of one operand (a *panel* of it,
// over all steps) and broadcasts a few elements of the other. If they lie along a summed dimension,
// both operands are loaded as vectors, and the lanes are added up at the end.
#pragma once

#include "llvmjit/Transforms/Stage.h"

namespace llvmjit {

struct Blocking {
  Blocking() = default;
  explicit Blocking(trace::ContractOp op);
  static bool isSet(trace::ContractOp op);
  void setOn(trace::ContractOp op) const;

  /// The dimensions longer than one: the result's, in the order of tiles, then the summed ones.
  Dims order;
  /// The dimension that vectors lie along, and the lanes of one.
  unsigned axis = 0, lanes = 1;
  /// For each dimension, the length of a block.
  Dims block;
  /// For each dimension of the result, the length of a tile, which is one thread's task.
  Exprs tile;
  /// For each dimension of the result, the one that it is walked with as a single loop, or itself.
  Dims mergedInto;
  /// The steps along the outermost summed dimension that a tile takes before it starts again from
  /// its first block, so that the panel stays in cache. Zero for all of them.
  unsigned depth = 0;
  /// The last dimension has length two, and one instruction sums it.
  bool sumsPairs = false;
  /// The operand that is read once, from far memory, and so is prefetched.
  std::optional<unsigned> streamed;
  /// Fusion may make the tiles larger while there are this many.
  unsigned fewestTiles = 1;
};

} // namespace llvmjit
