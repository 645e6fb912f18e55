// The function that a kernel is outlined to, while it is being built:
//
//   func.func(%begin: index, %end: index, %scratch: memref<?xi8>, tensors..., symbols...)
//
// Every tensor is a flat memref. The body is a loop over the tiles from %begin to %end.
#pragma once

#include "Schedule.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace llvmjit {

class OutlinedKernel {
public:
  /// In expressions at this level, `dN` is the first position of the tile along shared loop N, and
  /// a nest's own loops are numbered from here.
  static constexpr unsigned firstLoop = 1 << 10;

  /// Fills `entry`, a block without arguments, up to the inside of the loop over tiles.
  OutlinedKernel(const Schedule &schedule, mlir::Block &entry, mlir::Location loc);

  /// The flat memref of a buffer.
  mlir::Value memrefOf(mlir::Value buffer);
  /// Where in that memref an access is, in terms of its stage's dimensions and of `origin`, the
  /// tile's first position along each shared loop.
  Expr addressOf(const Access &access, const Exprs &origin) const;

  /// A symbol, or a `dN` below `firstLoop`.
  mlir::Value valueOf(const Atom &variable);
  /// `expr`, which is the same all over a tile, as an attribute or as a value at the builder.
  mlir::OpFoldResult emit(const Expr &expr);
  /// The tile's first position and its length along a shared loop.
  Expr origin(unsigned loop) const;
  Expr length(unsigned loop) const;
  /// How much of a stage's dimension the tile takes.
  Expr lengthOf(const Stage &stage, unsigned dim) const;
  /// Gives `dN` a value, where N is past the shared loops and below `firstLoop`.
  void define(unsigned dim, mlir::Value value) { variables[{Atom::Kind::Dim, dim}] = value; }

  const Schedule &schedule;
  mlir::OpBuilder builder;
  mlir::Location loc;

  /// What a launch passes, in order.
  llvm::SmallVector<mlir::Value> tensors;
  Exprs offsets, symbols;
  /// The bytes of scratch memory that the caller provides; small amounts are on the stack.
  Expr scratchBytes;

private:
  void findOffsets();

  mlir::Block &entry;
  llvm::DenseMap<mlir::Value, mlir::Value> memrefs;
  llvm::DenseMap<mlir::Value, int64_t> offsetOf;
  std::map<Atom, mlir::Value> variables;
};

/// Adds the `linalg.generic` of one nest to the function.
void emitNest(OutlinedKernel &function, const Nest &nest);
void emitContraction(OutlinedKernel &function, const Stage &stage);

} // namespace llvmjit
