// Contractions, as blocks of results that stay in vector registers.
#pragma once

#include "mlir/IR/Operation.h"

namespace llvmjit {

struct NestAnalysis;

/// The attribute `blocks` of a linalg.generic whose body is a `math.fma` into its output. Its
/// parallel loops come first. Transforms/Blocking.h explains the terms.
struct RegisterBlocks {
  /// For each loop, the iterations that one block takes.
  llvm::SmallVector<int64_t> lengths = {};
  int64_t axis = 0, lanes = 1, depth = 0;
  bool sumsPairs = false;

  static std::optional<RegisterBlocks> of(mlir::Operation *generic);
  void setOn(mlir::Operation *generic) const;
};

/// Builds the loops of `generic` before it. A `memref.prefetch` in its body is made once for each
/// step of a block, at the block's first position.
mlir::LogicalResult emitRegisterBlocks(mlir::Operation *generic, const NestAnalysis &nest,
                                       const RegisterBlocks &blocks);

} // namespace llvmjit
