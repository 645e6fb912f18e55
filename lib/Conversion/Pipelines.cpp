// The order of the passes.

#include "llvmjit/Conversion/Pipelines.h"

#include "Trace/Trace.h"
#include "llvmjit/Conversion/Passes.h"
#include "llvmjit/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace llvmjit {

void buildTraceToLinalg(OpPassManager &passes) {
  OpPassManager &graph = passes.nest<trace::GraphOp>();
  // Equal checks must be one value before the repeats can be dropped.
  graph.addPass(createCSEPass());
  graph.addPass(createDeferWrites());
  graph.addPass(createRewriteReductions());
  // The cost model counts uses, so it must see each value once.
  graph.addPass(createCSEPass());
  graph.addPass(createPlaceValues());
  graph.addPass(createFuse());
  // After fusion, when it is known which kernel reads each buffer last.
  graph.addPass(createBufferize());
  passes.addPass(createOutlineKernels());
  passes.addNestedPass<trace::GraphOp>(createPlanMemory());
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

void registerDialects(DialectRegistry &registry) {
  registry.insert<trace::TraceDialect>();
  OpPassManager passes(ModuleOp::getOperationName());
  buildTraceToLinalg(passes);
  buildLinalgToLLVM(passes);
  passes.getDependentDialects(registry);
}

} // namespace llvmjit
