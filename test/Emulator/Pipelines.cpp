// Takes the place of lib/Conversion/CpuPipelines.cpp in a build of the core for tests. Kernels are
// scheduled for a GPU, and the ops of the gpu dialect then become calls into Blocks.cpp.

#include "llvmjit/Conversion/Pipelines.h"
#include "../../lib/Conversion/Lowering.h"
#include "Blocks.h"
#include "llvmjit/Conversion/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace llvmjit {
namespace {

/// The code holds the function's address, so it must not be cached for another process.
template <typename Function>
Value call(OpBuilder &builder, Location loc, Function *function, Type result, ValueRange operands) {
  Value address = LLVM::ConstantOp::create(builder, loc, builder.getI64Type(),
                                           reinterpret_cast<int64_t>(function));
  SmallVector<Value> all = {
      LLVM::IntToPtrOp::create(builder, loc, builder.getType<LLVM::LLVMPointerType>(), address)};
  llvm::append_range(all, operands);
  auto type = LLVM::LLVMFunctionType::get(result ? result : builder.getType<LLVM::LLVMVoidType>(),
                                          llvm::to_vector(operands.getTypes()));
  return LLVM::CallOp::create(builder, loc, type, all).getResult();
}

void emulate(Operation *op) {
  OpBuilder builder(op);
  Location loc = op->getLoc();
  auto replaceIndex = [&](int64_t (*function)()) {
    Value value = call(builder, loc, function, builder.getI64Type(), {});
    op->replaceAllUsesWith(arith::IndexCastOp::create(builder, loc, builder.getIndexType(), value));
  };
  if (isa<gpu::ThreadIdOp>(op))
    replaceIndex(emulator::threadId);
  else if (isa<gpu::BlockIdOp>(op))
    replaceIndex(emulator::blockId);
  else if (isa<gpu::GridDimOp>(op))
    replaceIndex(emulator::gridSize);
  else if (isa<gpu::BarrierOp>(op))
    call(builder, loc, emulator::barrier, {}, {});
  else if (isa<gpu::ReturnOp>(op))
    func::ReturnOp::create(builder, loc);
  else if (auto shuffle = dyn_cast<gpu::ShuffleOp>(op);
           shuffle && shuffle.getMode() == gpu::ShuffleMode::XOR)
    shuffle.getShuffleResult().replaceAllUsesWith(call(builder, loc, emulator::shuffleXor,
                                                       builder.getI32Type(),
                                                       {shuffle.getValue(), shuffle.getOffset()}));
  else
    return;
  op->erase();
}

/// Each shared buffer is followed by a look at its end, which checks the total.
void emulateSharedMemory(gpu::GPUFuncOp kernel) {
  int64_t offset = 0;
  for (BlockArgument memory : kernel.getWorkgroupAttributions()) {
    Operation *cast = *memory.user_begin();
    OpBuilder builder(cast);
    auto at = [&] {
      Value bytes = LLVM::ConstantOp::create(builder, cast->getLoc(), builder.getI64Type(), offset);
      return call(builder, cast->getLoc(), emulator::sharedMemory,
                  builder.getType<LLVM::LLVMPointerType>(), bytes);
    };
    auto type = llvm::cast<MemRefType>(cast->getResult(0).getType());
    cast->getResult(0).replaceAllUsesWith(memrefAt(builder, at(), type));
    offset += int64_t(
        llvm::alignTo(type.getNumElements() * type.getElementTypeBitWidth() / 8, bufferAlignment));
    at();
    cast->erase();
  }
  kernel.front().eraseArguments(kernel.getFunctionType().getNumInputs(),
                                kernel.getNumWorkgroupAttributions());
}

struct EmulateThreads : PassWrapper<EmulateThreads, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmulateThreads)

  void runOnOperation() override {
    gpu::GPUModuleOp module = *getOperation().getOps<gpu::GPUModuleOp>().begin();
    OpBuilder builder(module);
    for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
      auto kernel = dyn_cast<gpu::GPUFuncOp>(op);
      if (!kernel) {
        op.moveBefore(module);
        continue;
      }
      emulateSharedMemory(kernel);
      auto function = func::FuncOp::create(builder, kernel.getLoc(), kernel.getName(),
                                           kernel.getFunctionType());
      function.getBody().takeBody(kernel.getBody());
      function.walk(emulate);
    }
    module.erase();
  }
};

/// Puts a function that launches blocks in the place of each thread's.
struct EmulateLaunches : PassWrapper<EmulateLaunches, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmulateLaunches)

  void runOnOperation() override {
    for (auto thread : llvm::to_vector(getOperation().getOps<LLVM::LLVMFuncOp>())) {
      if (thread.isExternal())
        continue;
      OpBuilder builder(thread);
      Location loc = thread.getLoc();
      auto launcher =
          LLVM::LLVMFuncOp::create(builder, loc, thread.getName(), thread.getFunctionType());
      thread.setName((thread.getName() + "_thread").str());
      builder.setInsertionPointToStart(launcher.addEntryBlock(builder));
      SmallVector<Value> operands = {LLVM::AddressOfOp::create(builder, loc, thread)};
      llvm::append_range(operands, launcher.getArguments());
      call(builder, loc, emulator::launch, {}, operands);
      LLVM::ReturnOp::create(builder, loc, ValueRange());
    }
  }
};

} // namespace

void buildTraceToLinalg(OpPassManager &passes) { buildTraceToGpuLinalg(passes); }

void buildLinalgToLLVM(OpPassManager &passes) {
  buildLinalgToGpu(passes);
  passes.addPass(std::make_unique<EmulateThreads>());
  passes.addPass(createConvertKernelsToLLVM());
  passes.addPass(std::make_unique<EmulateLaunches>());
  passes.addPass(createConvertGraphToLLVM());
  passes.addPass(createConvertFrameToLLVM());
}

} // namespace llvmjit
