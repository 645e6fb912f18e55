// Turns kernels whose nests are spread over threads into functions of the gpu dialect.

#include "Threads.h"
#include "llvmjit/Conversion/Passes.h"
#include "llvmjit/Runtime/Abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace llvmjit {

#define GEN_PASS_DEF_CONVERTKERNELSTOGPU
#include "llvmjit/Conversion/Passes.h.inc"

namespace {

/// A GPU moves a vector in one piece only from an aligned address, and a tensor may start anywhere.
/// So each access tests its address, and its mask, and otherwise goes element by element.
void widenAccess(Operation *op, Value buffer, Value index, VectorType type, Value mask,
                 Value stored) {
  int64_t elementBytes = type.getElementTypeBitWidth() / 8;
  int64_t alignment = std::min<int64_t>(type.getNumElements() * elementBytes, threadVectorBits / 8);
  if (alignment == elementBytes || !llvm::isPowerOf2_64(type.getNumElements()))
    return;
  OpBuilder builder(op);
  Location loc = op->getLoc();
  LaneBuilder lanes(builder, loc, 1);
  Value start = memref::ExtractAlignedPointerAsIndexOp::create(builder, loc, buffer);
  Value address = arith::AddIOp::create(
      builder, loc, start, arith::MulIOp::create(builder, loc, index, lanes.index(elementBytes)));
  Value excess = arith::AndIOp::create(builder, loc, address, lanes.index(alignment - 1));
  Value isWhole =
      arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq, excess, lanes.index(0));
  if (mask)
    isWhole = arith::AndIOp::create(
        builder, loc, isWhole,
        vector::ReductionOp::create(builder, loc, vector::CombiningKind::AND, mask));
  auto whole = [&](OpBuilder &, Location) {
    llvm::Align align(alignment);
    Operation *access =
        stored ? vector::StoreOp::create(builder, loc, stored, buffer, index, false, align)
               : vector::LoadOp::create(builder, loc, type, buffer, index, false, align)
                     .getOperation();
    scf::YieldOp::create(builder, loc, access->getResults());
  };
  // LLVM would merge two accesses that differ only in their alignment.
  auto inParts = [&](OpBuilder &, Location) {
    SmallVector<Value> loaded;
    for (int64_t lane = 0; !mask && lane < type.getNumElements(); ++lane) {
      Value at = arith::AddIOp::create(builder, loc, index, lanes.index(lane));
      if (stored)
        memref::StoreOp::create(builder, loc, vector::ExtractOp::create(builder, loc, stored, lane),
                                buffer, at);
      else
        loaded.push_back(memref::LoadOp::create(builder, loc, buffer, at));
    }
    ValueRange results;
    if (mask)
      results = builder.clone(*op)->getResults();
    else if (!stored)
      results = vector::FromElementsOp::create(builder, loc, type, loaded)->getResults();
    scf::YieldOp::create(builder, loc, results);
  };
  op->replaceAllUsesWith(scf::IfOp::create(builder, loc, isWhole, whole, inParts));
  op->erase();
}

void widenAccesses(Operation *kernel) {
  SmallVector<Operation *> ops;
  kernel->walk([&](Operation *op) { ops.push_back(op); });
  for (Operation *any : ops) {
    auto widen = [&](auto op, Value mask, Value stored) {
      widenAccess(op, op.getBase(), op.getIndices().front(), op.getVectorType(), mask, stored);
    };
    llvm::TypeSwitch<Operation *>(any)
        .Case([&](vector::LoadOp op) { widen(op, {}, {}); })
        .Case([&](vector::MaskedLoadOp op) { widen(op, op.getMask(), {}); })
        .Case([&](vector::StoreOp op) { widen(op, {}, op.getValueToStore()); })
        .Case([&](vector::MaskedStoreOp op) { widen(op, op.getMask(), op.getValueToStore()); });
  }
}

/// The blocks take the tiles in turns, each with its own part of the scratch memory.
void spreadTiles(gpu::GPUFuncOp kernel, scf::ForOp tiles) {
  Block &entry = kernel.front();
  OpBuilder builder = OpBuilder::atBlockBegin(&entry);
  Location loc = kernel.getLoc();
  Value block = gpu::BlockIdOp::create(builder, loc, gpu::Dimension::x);
  tiles.setLowerBound(block);
  tiles.setStep(gpu::GridDimOp::create(builder, loc, gpu::Dimension::x));
  for (auto view : entry.getOps<memref::ViewOp>()) {
    builder.setInsertionPoint(view);
    Value own = arith::MulIOp::create(builder, loc, block, entry.getArgument(0));
    view.getByteShiftMutable().assign(
        arith::AddIOp::create(builder, loc, own, view.getByteShift()));
  }
}

/// What a CPU thread keeps on its stack, a block keeps in shared memory.
void shareScratch(gpu::GPUFuncOp kernel) {
  auto shared = gpu::AddressSpaceAttr::get(kernel.getContext(), gpu::AddressSpace::Workgroup);
  for (auto alloca : llvm::make_early_inc_range(kernel.front().getOps<memref::AllocaOp>())) {
    OpBuilder builder(alloca);
    Value memory = kernel.addWorkgroupAttribution(
        MemRefType::Builder(alloca.getType()).setMemorySpace(shared), alloca.getLoc());
    kernel.setWorkgroupAttributionAttr(kernel.getNumWorkgroupAttributions() - 1,
                                       builder.getStringAttr("llvm.align"),
                                       builder.getI64IntegerAttr(bufferAlignment));
    alloca.replaceAllUsesWith(Value(
        memref::MemorySpaceCastOp::create(builder, alloca.getLoc(), alloca.getType(), memory)));
    alloca.erase();
  }
}

struct ConvertKernelsToGpu : impl::ConvertKernelsToGpuBase<ConvertKernelsToGpu> {
  void runOnOperation() override {
    auto functions = llvm::to_vector(getOperation().getOps<func::FuncOp>());
    OpBuilder builder = OpBuilder::atBlockEnd(getOperation().getBody());
    Block *body = gpu::GPUModuleOp::create(builder, getOperation().getLoc(), "kernels").getBody();
    for (func::FuncOp function : functions) {
      if (function.isDeclaration()) {
        function->moveBefore(body, body->begin());
        continue;
      }
      auto loops = function.getOps<scf::ForOp>();
      if (function.getNumArguments() < 3 || !llvm::hasSingleElement(loops)) {
        function.emitOpError("expected an outlined kernel, with one loop over its tiles");
        return signalPassFailure();
      }
      scf::ForOp tiles = *loops.begin();
      builder.setInsertionPointToEnd(body);
      auto kernel = gpu::GPUFuncOp::create(builder, function.getLoc(), function.getName(),
                                           function.getFunctionType());
      kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), builder.getUnitAttr());
      kernel.setKnownBlockSize(ArrayRef<int32_t>{blockThreads, 1, 1});
      kernel.getBody().takeBody(function.getBody());
      function.erase();
      kernel.front().back().erase();
      builder.setInsertionPointToEnd(&kernel.front());
      gpu::ReturnOp::create(builder, kernel.getLoc());
      spreadTiles(kernel, tiles);
      shareScratch(kernel);
      widenAccesses(kernel);
    }
  }
};

} // namespace
} // namespace llvmjit
