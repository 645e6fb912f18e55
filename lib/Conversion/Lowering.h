// MLIR's conversions to the LLVM dialect, for the dialects that llvmjit generates.
#pragma once

#include "mlir/IR/Builders.h"

namespace mlir {
class ConversionTarget;
class LLVMTypeConverter;
class RewritePatternSet;
} // namespace mlir

namespace llvmjit {

/// Adds what a target needs. Its patterns may have a benefit of up to 2.
using ExtendLowering = llvm::function_ref<void(mlir::LLVMTypeConverter &, mlir::RewritePatternSet &,
                                               mlir::ConversionTarget &)>;

/// Converts `ops` and everything in them. Unrealized casts may remain at their edges.
mlir::LogicalResult lowerToLLVMDialect(llvm::ArrayRef<mlir::Operation *> ops,
                                       mlir::MLIRContext *context, ExtendLowering extend = nullptr);

/// Once all kernels in `root` are converted: removes the casts, and keeps poison out of results.
void finishLowering(mlir::Operation *root);

/// A flat memref that starts at `pointer`. Nothing may ask for its size.
mlir::Value memrefAt(mlir::OpBuilder &builder, mlir::Value pointer, mlir::MemRefType type);

} // namespace llvmjit
