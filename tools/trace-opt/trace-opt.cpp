// Runs llvmjit's passes and pipelines on IR files, as mlir-opt does.

#include "Trace/Trace.h"
#include "llvmjit/Conversion/Passes.h"
#include "llvmjit/Conversion/Pipelines.h"
#include "llvmjit/Jit/Ptx.h"
#include "llvmjit/Transforms/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

using namespace llvmjit;

int main(int argc, char **argv) {
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  registerTransformsPasses();
  registerConversionPasses();
  mlir::PassPipelineRegistration<>("convert-trace-to-linalg",
                                   "Fuse a recorded graph into linalg kernels", buildTraceToLinalg);
  mlir::PassPipelineRegistration<>(
      "linalg-to-llvm", "Lower the output of --convert-trace-to-linalg to LLVM", buildLinalgToLLVM);
  mlir::PassPipelineRegistration<>("trace-to-llvm", "Lower a recorded graph as the JIT does",
                                   [](mlir::OpPassManager &passes) {
                                     buildTraceToLinalg(passes);
                                     buildLinalgToLLVM(passes);
                                   });
  mlir::registerPass(createPrintPtx);
  mlir::PassPipelineRegistration<>("convert-trace-to-gpu-linalg",
                                   "Fuse a recorded graph into linalg kernels for a GPU",
                                   buildTraceToGpuLinalg);
  mlir::PassPipelineRegistration<>("linalg-to-gpu", "Spread those kernels over blocks and threads",
                                   buildLinalgToGpu);
  mlir::PassPipelineRegistration<>("linalg-to-nvvm", "Lower those kernels to NVVM",
                                   buildLinalgToNVVM);
  mlir::PassPipelineRegistration<>("trace-to-ptx",
                                   "Print a recorded graph's kernels as PTX for sm_90",
                                   [](mlir::OpPassManager &passes) {
                                     buildTraceToGpuLinalg(passes);
                                     buildLinalgToNVVM(passes);
                                     passes.addPass(createPrintPtx());
                                   });
  mlir::DialectRegistry registry;
  registerDialects(registry);
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "The llvmjit optimizer driver\n", registry));
}
