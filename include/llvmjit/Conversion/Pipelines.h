// The pipelines that the JIT and trace-opt share.
#pragma once

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace llvmjit {

/// Every dialect that appears at any stage.
void registerDialects(mlir::DialectRegistry &registry);

/// `--convert-trace-to-linalg`: from a recorded graph to one that launches linalg kernels.
void buildTraceToLinalg(mlir::OpPassManager &passes);

/// `--linalg-to-llvm`: from there to the LLVM dialect. It treats each graph and each kernel alone,
/// so the JIT runs it on them one by one, and only on those that are not cached.
void buildLinalgToLLVM(mlir::OpPassManager &passes);

} // namespace llvmjit
