// The passes that leave the trace dialect, in the order in which they run.

include "mlir/Pass/PassBase.td"

def OutlineKernels : Pass<"trace-outline-kernels", "::mlir::ModuleOp"> {
  let summary = "Turns each trace.kernel into a function of linalg ops, and a trace.launch";
  let description = [{
    Expects the output of `--trace-bufferize`. The function loops over a range of tiles, with one
    `linalg.generic` for each run of stages that have the same loops. Equal kernels share one.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"
  ];
}

def Vectorize : Pass<"trace-vectorize", "::mlir::ModuleOp"> {
  let summary = "Turns each linalg.generic into loops of vector code";
  let description = [{
    Expects the output of `--trace-outline-kernels`: operands are `memref.reinterpret_cast`s of
    flat buffers, and the result of a reduction is set by a `linalg.fill` just before it. A
    generic with the attribute `blocks` is a contraction, whose loops are already chosen.
  }];
  let options = [
    Option<"vectorBits", "vector-bits", "unsigned", "0",
           "The width of a vector register (default: the host's)">,
    Option<"forGpu", "gpu", "bool", "false",
           "Spread each nest over the threads of a block, with barriers between the nests">
  ];
  let dependentDialects = [
    "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def ExpandMath : Pass<"trace-expand-math", "::mlir::ModuleOp"> {
  let summary = "Replaces transcendental functions with inline arithmetic";
  let options = [Option<"forGpu", "gpu", "bool", "false", "Use nothing of the host's">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

def ConvertKernelsToLLVM : Pass<"convert-kernels-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lowers vectorized kernels to LLVM functions of type KernelFunction";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::cf::ControlFlowDialect"];
}

def ConvertKernelsToGpu : Pass<"convert-kernels-to-gpu", "::mlir::ModuleOp"> {
  let summary = "Moves the kernels into a gpu.module, with a block of 256 threads for each tile";
  let description = [{
    Expects the output of `--trace-vectorize=gpu`. A kernel takes the bytes of scratch memory for
    each block, the number of tiles, the scratch memory, then the tensors and symbols of its
    `trace.launch`. It may be given any number of blocks.
  }];
  let dependentDialects = ["::mlir::gpu::GPUDialect", "::mlir::vector::VectorDialect"];
}

def ConvertGpuKernelsToNVVM : Pass<"convert-gpu-kernels-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Lowers each gpu.module to the LLVM and NVVM dialects";
  let dependentDialects = [
    "::mlir::cf::ControlFlowDialect", "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect"
  ];
}

def ConvertGraphToLLVM : Pass<"convert-graph-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lowers each trace.graph to an LLVM function of type GraphFunction";
  let description = "Expects outlined kernels and planned memory. No trace op remains.";
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect"];
}

def ConvertFrameToLLVM : Pass<"convert-frame-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lowers each trace.frame to an LLVM function of type FrameFunction";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}
