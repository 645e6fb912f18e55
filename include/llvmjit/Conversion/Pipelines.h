// The pipelines that the JIT and trace-opt share.
#pragma once

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace llvmjit {

/// Every dialect that appears at any stage.
void registerDialects(mlir::DialectRegistry &registry);

/// The part of the way from a recorded graph to linalg that all targets share.
void buildFusion(mlir::OpPassManager &passes);

/// `--convert-trace-to-linalg`: from a recorded graph to one that launches linalg kernels.
void buildTraceToLinalg(mlir::OpPassManager &passes);

/// `--linalg-to-llvm`: from there to the LLVM dialect. It treats each graph and each kernel alone,
/// so the JIT runs it on them one by one, and only on those that are not cached.
void buildLinalgToLLVM(mlir::OpPassManager &passes);

/// `--convert-trace-to-gpu-linalg`: as `--convert-trace-to-linalg`, for a GPU.
void buildTraceToGpuLinalg(mlir::OpPassManager &passes);

/// `--linalg-to-gpu`: from there to a `gpu.module` of kernels. The graphs stay as they are.
void buildLinalgToGpu(mlir::OpPassManager &passes);

/// `--linalg-to-nvvm`: the same, and on to the LLVM and NVVM dialects.
void buildLinalgToNVVM(mlir::OpPassManager &passes);

} // namespace llvmjit
