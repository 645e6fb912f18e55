// The forward and backward computation as the builder leaves them: in one block.
#pragma once

#include "Trace/Trace.h"
#include "llvmjit/Import/JointGraph.h"

#include "llvm/ADT/MapVector.h"

namespace llvmjit::importer {

/// On the `trace.copy` that carries the gradient which reaches an output from other outputs: the
/// number of that output.
inline constexpr char cutAttribute[] = "cut";

struct Joint {
  mlir::Block &body() { return *forwardEnd->getBlock(); }
  auto forwardOps() { return llvm::make_range(body().begin(), forwardEnd->getIterator()); }
  auto backwardOps() {
    return llvm::make_range(std::next(forwardEnd->getIterator()), backwardEnd->getIterator());
  }
  bool isForward(mlir::Value value) {
    auto argument = llvm::dyn_cast<mlir::BlockArgument>(value);
    return argument ? argument.getArgNumber() < inputCount
                    : value.getDefiningOp()->isBeforeInBlock(forwardEnd);
  }

  /// Keeps the block and its context alive.
  std::shared_ptr<const void> owner;
  trace::ReturnOp forwardEnd, backwardEnd;
  /// Those of the forward part. The rest belong to the backward part.
  size_t inputCount = 0, symbolCount = 0;
  /// Placed values, for the members of JointGraph::Roles.
  llvm::SmallVector<mlir::Value> outputs, tangents, unpacked;
  llvm::DenseSet<mlir::Value> savedByEager;
};

/// For each forward value that is saved and not recomputed, the placed value that holds it.
using SavedValues = llvm::MapVector<mlir::Value, mlir::Value>;

/// Chooses how the backward part gets `needed`, and adds the stores that this takes. The forward
/// part has no use of its own for the ops in `hoisted`.
SavedValues chooseSavedValues(Joint &joint, llvm::ArrayRef<mlir::Value> needed,
                              const llvm::DenseSet<mlir::Operation *> &hoisted);

/// Whether the backward part needs the result of a forward op in memory, for a call or a product.
/// False for a view, whose source is what is needed.
bool isNeededInMemory(Joint &joint, mlir::Value value);

/// Stores `value`, laid out like what it is computed from.
mlir::Value storeLikeOperands(mlir::OpBuilder &builder, mlir::Value value);

/// Whether `op` has to run even if nothing uses its results.
bool steersGraph(mlir::Operation *op);

/// Fills `graph` with the backward part as `request` needs it. `sources` maps each value that comes
/// from outside to its number among the saved tensors. Returns the numbers of those that it takes.
std::vector<unsigned> specializeBackward(Joint &joint,
                                         const llvm::DenseMap<mlir::Value, unsigned> &sources,
                                         llvm::ArrayRef<mlir::Type> sourceTypes,
                                         const JointGraph::Request &request, mlir::Block &graph);

std::unique_ptr<JointGraph> splitJoint(Joint joint);

} // namespace llvmjit::importer
