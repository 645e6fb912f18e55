// The order of the passes.

#include "llvmjit/Conversion/Pipelines.h"

#include "Trace/Trace.h"
#include "llvmjit/Conversion/Passes.h"
#include "llvmjit/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace llvmjit {

void buildFusion(OpPassManager &passes) {
  OpPassManager &graph = passes.nest<trace::GraphOp>();
  // Equal checks must be one value before the repeats can be dropped.
  graph.addPass(createCSEPass());
  graph.addPass(createDeferWrites());
  graph.addPass(createRewriteReductions());
  // The cost model counts uses, so it must see each value once.
  graph.addPass(createCSEPass());
  graph.addPass(createPlaceValues());
  graph.addPass(createAssignLayouts());
  // After the layouts, which decide what is repacked, and before that is fused with its readers.
  passes.addPass(createFoldWeights());
  passes.addNestedPass<trace::GraphOp>(createFuse());
  // After fusion, when it is known which kernel reads each buffer last.
  passes.addNestedPass<trace::GraphOp>(createBufferize());
  passes.addPass(createOutlineKernels());
  passes.addNestedPass<trace::GraphOp>(createPlanMemory());
}

void buildTraceToGpuLinalg(OpPassManager &passes) {
  passes.addNestedPass<trace::GraphOp>(createExpandContractions());
  buildFusion(passes);
}

void buildLinalgToGpu(OpPassManager &passes) {
  passes.addPass(createVectorize({.forGpu = true}));
  passes.addPass(createExpandMath({.forGpu = true}));
  passes.addPass(createCSEPass());
  passes.addPass(createConvertKernelsToGpu());
}

void buildLinalgToNVVM(OpPassManager &passes) {
  buildLinalgToGpu(passes);
  passes.addPass(createConvertGpuKernelsToNVVM());
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<trace::TraceDialect>();
  OpPassManager passes(ModuleOp::getOperationName());
  buildTraceToLinalg(passes);
  buildLinalgToLLVM(passes);
  passes.getDependentDialects(registry);
}

} // namespace llvmjit
