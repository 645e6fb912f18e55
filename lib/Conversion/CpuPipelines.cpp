// What the JIT runs for the CPU. The emulator of GPU kernels, a test, links its own instead.

#include "Trace/Trace.h"
#include "llvmjit/Conversion/Passes.h"
#include "llvmjit/Conversion/Pipelines.h"
#include "llvmjit/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace llvmjit {

void buildTraceToLinalg(OpPassManager &passes) {
  passes.addNestedPass<trace::GraphOp>(createWinograd());
  buildFusion(passes);
}

void buildLinalgToLLVM(OpPassManager &passes) {
  passes.addPass(createVectorize());
  // After vectorization, so that a rare input takes one branch for all lanes.
  passes.addPass(createExpandMath());
  passes.addPass(createCSEPass());
  passes.addPass(createConvertKernelsToLLVM());
  passes.addPass(createConvertGraphToLLVM());
  passes.addPass(createConvertFrameToLLVM());
}

} // namespace llvmjit
