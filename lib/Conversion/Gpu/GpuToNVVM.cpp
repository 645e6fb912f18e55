// MLIR's conversion of GPU functions, with a bare pointer for each tensor.

#include "../Lowering.h"
#include "llvmjit/Conversion/Passes.h"

#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;

namespace llvmjit {

#define GEN_PASS_DEF_CONVERTGPUKERNELSTONVVM
#include "llvmjit/Conversion/Passes.h.inc"

namespace {

void takeBarePointers(gpu::GPUFuncOp kernel) {
  OpBuilder builder = OpBuilder::atBlockBegin(&kernel.front());
  SmallVector<Type> types;
  for (BlockArgument argument :
       kernel.front().getArguments().take_front(kernel.getFunctionType().getNumInputs())) {
    if (auto type = dyn_cast<MemRefType>(argument.getType())) {
      auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
      argument.setType(builder.getType<LLVM::LLVMPointerType>());
      Value memref = memrefAt(builder, argument, type);
      for (OpOperand *use : uses)
        use->set(memref);
    }
    types.push_back(argument.getType());
  }
  kernel.setFunctionType(builder.getFunctionType(types, {}));
}

struct ConvertGpuKernelsToNVVM : impl::ConvertGpuKernelsToNVVMBase<ConvertGpuKernelsToNVVM> {
  void runOnOperation() override {
    for (gpu::GPUModuleOp module : getOperation().getOps<gpu::GPUModuleOp>()) {
      for (gpu::GPUFuncOp kernel : module.getOps<gpu::GPUFuncOp>()) {
        takeBarePointers(kernel);
        // Or ptxas would spill registers to fit more blocks on a multiprocessor.
        kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                        Builder(kernel).getI32IntegerAttr(1));
      }
      auto extend = [](LLVMTypeConverter &types, RewritePatternSet &patterns,
                       ConversionTarget &target) {
        configureGpuToNVVMTypeConverter(types);
        populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/2);
        target.addLegalDialect<NVVM::NVVMDialect>();
        target.addLegalOp<gpu::GPUModuleOp>();
      };
      if (failed(lowerToLLVMDialect(module.getOperation(), &getContext(), extend)))
        return signalPassFailure();
    }
    finishLowering(getOperation());
  }
};

} // namespace
} // namespace llvmjit
