// Which values are the same in every call.
#pragma once

#include "Trace/Trace.h"

namespace llvmjit {

/// The graph's frozen arguments, and the values that follow from those and from constants without
/// a symbol, a library call or an index that has to be checked first.
llvm::DenseSet<mlir::Value> findFrozen(trace::GraphOp graph);

} // namespace llvmjit
