// The numbers by which a graph's code and the runtime name its tensors, calls and kernels.
#pragma once

#include "Trace/Trace.h"
#include "llvmjit/Jit/CompiledGraph.h"

#include "llvm/ADT/MapVector.h"

namespace llvmjit {

struct GraphLayout {
  /// `graph` has its kernels outlined and its memory planned.
  explicit GraphLayout(trace::GraphOp graph);

  GraphPlan plan;
  llvm::DenseMap<mlir::Value, unsigned> slots;
  llvm::MapVector<mlir::StringAttr, unsigned> kernels;
};

/// Whether a launch is always too small for threads, and needs nothing else of the runtime.
bool runsInline(trace::LaunchOp launch);

} // namespace llvmjit
