// MLIR's conversions to the LLVM dialect, for the dialects that llvmjit generates.
#pragma once

#include "mlir/IR/Operation.h"

namespace llvmjit {

/// Converts `ops` and everything in them. Unrealized casts may remain at their edges.
mlir::LogicalResult lowerToLLVMDialect(llvm::ArrayRef<mlir::Operation *> ops,
                                       mlir::MLIRContext *context);

} // namespace llvmjit
