// The last steps for kernels: inline math, then MLIR's own conversions, then the kernel ABI.

#include "Lowering.h"
#include "llvmjit/Conversion/ExpandMath.h"
#include "llvmjit/Conversion/Passes.h"
#include "llvmjit/Jit/Target.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;

namespace llvmjit {

#define GEN_PASS_DEF_EXPANDMATH
#define GEN_PASS_DEF_CONVERTKERNELSTOLLVM
#include "llvmjit/Conversion/Passes.h.inc"

LogicalResult lowerToLLVMDialect(ArrayRef<Operation *> ops, MLIRContext *context,
                                 ExtendLowering extend) {
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  LLVMConversionTarget target(*context);
  if (extend)
    extend(types, patterns, target);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  // What is left of the math dialect rounds correctly as intrinsics, and need not in a library.
  populateMathToLLVMConversionPatterns(types, patterns, /*approximateLog1p=*/false, /*benefit=*/3);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  ConversionConfig config;
  config.allowPatternRollback = false;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyFullConversion(ops, target, std::move(patterns), config);
}

void finishLowering(Operation *root) {
  SmallVector<UnrealizedConversionCastOp> casts;
  root->walk([&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
  reconcileUnrealizedCasts(casts);
  // Converting NaN or a large float to an integer gives some integer in eager, but poison in LLVM.
  root->walk([](LLVM::FPToSIOp op) {
    OpBuilder builder(op.getContext());
    builder.setInsertionPointAfter(op);
    auto frozen = LLVM::FreezeOp::create(builder, op.getLoc(), op);
    op.getResult().replaceAllUsesExcept(frozen, frozen);
  });
}

// Addresses are computed from the aligned pointer alone.
Value memrefAt(OpBuilder &builder, Value pointer, MemRefType type) {
  Location loc = pointer.getLoc();
  Value descriptor =
      LLVM::ZeroOp::create(builder, loc, LLVMTypeConverter(type.getContext()).convertType(type));
  descriptor = LLVM::InsertValueOp::create(builder, loc, descriptor, pointer, ArrayRef<int64_t>{1});
  return UnrealizedConversionCastOp::create(builder, loc, type, descriptor).getResult(0);
}

namespace {

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  using ExpandMathBase::ExpandMathBase;

  void runOnOperation() override {
    expandMath(getOperation(), {!forGpu && Target::host().hasVectorScale});
  }
};

/// Gives a kernel the type KernelFunction, by unpacking the arguments that it had.
void adoptKernelAbi(func::FuncOp kernel) {
  OpBuilder builder(kernel.getContext());
  Location loc = kernel.getLoc();
  Type pointer = builder.getType<LLVM::LLVMPointerType>(), i64 = builder.getI64Type();
  Block &entry = kernel.front();
  unsigned count = entry.getNumArguments();
  SmallVector<Type> signature = {pointer, i64, i64, pointer};
  SmallVector<Value> passed(entry.addArguments(signature, SmallVector<Location>(4, loc)));
  builder.setInsertionPointToStart(&entry);
  for (BlockArgument argument : entry.getArguments().take_front(count)) {
    auto memref = dyn_cast<MemRefType>(argument.getType());
    int32_t packed = int32_t(argument.getArgNumber()) - 3;
    Value value = packed < 0
                      ? passed[argument.getArgNumber() + 1]
                      : LLVM::LoadOp::create(builder, loc, memref ? pointer : i64,
                                             LLVM::GEPOp::create(builder, loc, pointer, i64,
                                                                 passed[0], LLVM::GEPArg(packed)));
    argument.replaceAllUsesWith(
        memref ? memrefAt(builder, value, memref)
               : UnrealizedConversionCastOp::create(builder, loc, argument.getType(), value)
                     .getResult(0));
  }
  entry.eraseArguments(0, count);
  kernel.setType(builder.getFunctionType(signature, {}));
}

struct ConvertKernelsToLLVM : impl::ConvertKernelsToLLVMBase<ConvertKernelsToLLVM> {
  void runOnOperation() override {
    SmallVector<Operation *> functions;
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      functions.push_back(function);
      if (function.isDeclaration())
        continue;
      if (function.getNumArguments() < 3) {
        function.emitOpError("expected the arguments of an outlined kernel");
        return signalPassFailure();
      }
      adoptKernelAbi(function);
    }
    if (failed(lowerToLLVMDialect(functions, &getContext())))
      return signalPassFailure();
    finishLowering(getOperation());
  }
};

} // namespace
} // namespace llvmjit
