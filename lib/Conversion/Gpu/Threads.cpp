// Partial results meet by shuffles within a warp, and through shared memory between warps.

#include "Threads.h"

#include "llvmjit/Runtime/Abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include <cmath>

using namespace mlir;

namespace llvmjit {

/// What one thread leaves for the other warps.
static constexpr int64_t maxTotalBytes = 32;
static constexpr StringLiteral exchangeName = "exchange";

void emitBarrier(OpBuilder &builder, Location loc) { gpu::BarrierOp::create(builder, loc); }

Threads::Threads(const LaneBuilder &lanes, const NestAnalysis &nest)
    : lanes(lanes), nest(nest),
      thread(gpu::ThreadIdOp::create(lanes.builder, lanes.loc, gpu::Dimension::x)),
      counts(nest.lengths.size(), 1), strides(counts) {
  bool reduces = llvm::any_of(nest.operands, [](const auto &operand) { return operand.identity; });
  double results = 1;
  SmallVector<unsigned> loops;
  for (unsigned loop : llvm::reverse(nest.order)) {
    // Without a reduction, a loop that is not parallel has stores that must stay in order.
    if (nest.isParallel[loop] || reduces)
      loops.push_back(loop);
    results *= nest.isParallel[loop] ? nest.likelyLengthOf(loop) : 1;
  }
  auto rankOf = [&](unsigned loop) {
    return loop == nest.axis ? 0 : nest.isParallel[loop] ? 1 : 2;
  };
  llvm::stable_sort(loops, [&](unsigned a, unsigned b) { return rankOf(a) < rankOf(b); });
  for (unsigned loop : loops) {
    double steps = std::ceil(nest.likelyLengthOf(loop) / (loop == nest.axis ? nest.lanes : 1));
    auto wanted = int64_t(llvm::bit_ceil(uint64_t(std::min<double>(steps, blockThreads))));
    // With enough rows, each gets a warp, and no barrier is needed.
    if (!nest.isParallel[loop] && loop == nest.axis)
      wanted =
          std::min(wanted, std::max(warpThreads,
                                    blockThreads / int64_t(llvm::bit_floor(uint64_t(results)))));
    give(loop, std::min(wanted, blockThreads / used));
  }
  if (used == 1)
    return;
  // The threads that are left over go past the end of the last loop that has any.
  auto hasThreads = [&](unsigned loop) { return counts[loop] > 1; };
  unsigned last = *llvm::find_if(llvm::reverse(loops), hasThreads);
  int64_t more = blockThreads / used * counts[last];
  used = strides[last];
  give(last, more);
}

void Threads::give(unsigned loop, int64_t count) {
  counts[loop] = count;
  strides[loop] = used;
  reducedBits |= nest.isParallel[loop] ? 0 : (count - 1) * used;
  used *= count;
}

Value Threads::placeAlong(unsigned loop) const {
  Value above =
      lanes.builder.createOrFold<arith::DivUIOp>(lanes.loc, thread, lanes.index(strides[loop]));
  return lanes.builder.createOrFold<arith::AndIOp>(lanes.loc, above, lanes.index(counts[loop] - 1));
}

Value Threads::isFirst() const {
  Value rank = lanes.builder.createOrFold<arith::AndIOp>(
      lanes.loc, thread, lanes.index(isSerial() ? -1 : reducedBits));
  return lanes.builder.createOrFold<arith::CmpIOp>(lanes.loc, arith::CmpIPredicate::eq, rank,
                                                   lanes.index(0));
}

/// The `value` of the thread whose number differs in `bit`. The instruction moves 32 bits.
Value Threads::shuffle(Value value, int64_t bit) const {
  OpBuilder &builder = lanes.builder;
  Location loc = lanes.loc;
  auto bitcast = [&](Value from, int64_t count, Type element) -> Value {
    return builder.createOrFold<vector::BitCastOp>(loc, VectorType::get(count, element), from);
  };
  auto type = cast<VectorType>(value.getType());
  Type i32 = builder.getI32Type();
  int64_t count = type.getNumElements(), width = type.getElementTypeBitWidth();
  Value words = width < 32 ? arith::ExtUIOp::create(builder, loc, type.clone(i32), value)
                           : bitcast(value, count * width / 32, i32);
  for (int64_t word = 0; word < cast<VectorType>(words.getType()).getNumElements(); ++word) {
    Value own = vector::ExtractOp::create(builder, loc, words, word);
    auto other =
        gpu::ShuffleOp::create(builder, loc, own, int32_t(bit), warpThreads, gpu::ShuffleMode::XOR);
    words = vector::InsertOp::create(builder, loc, other.getShuffleResult(), words, word);
  }
  return width < 32 ? arith::TruncIOp::create(builder, loc, type, words)
                    : bitcast(words, count, type.getElementType());
}

/// All reductions of a kernel use the same memory, one after another.
static Value exchangeFor(const LaneBuilder &lanes, Operation *inKernel, Type element) {
  Block &entry = inKernel->getParentOfType<FunctionOpInterface>().front();
  auto isExchange = [](Operation &op) { return op.hasAttr(exchangeName); };
  if (llvm::none_of(entry, isExchange)) {
    OpBuilder top = OpBuilder::atBlockBegin(&entry);
    memref::AllocaOp::create(top, lanes.loc,
                             MemRefType::get(blockThreads * maxTotalBytes, top.getI8Type()),
                             top.getI64IntegerAttr(bufferAlignment))
        ->setAttr(exchangeName, top.getUnitAttr());
  }
  auto type =
      MemRefType::get(blockThreads * maxTotalBytes * 8 / element.getIntOrFloatBitWidth(), element);
  return memref::ViewOp::create(lanes.builder, lanes.loc, type,
                                llvm::find_if(entry, isExchange)->getResult(0), lanes.index(0),
                                ValueRange());
}

Value Threads::combine(Operation *op, Value total) const {
  OpBuilder &builder = lanes.builder;
  Location loc = lanes.loc;
  bool isScalar = !isa<VectorType>(total.getType());
  if (isScalar)
    total = LaneBuilder(builder, loc, 1).toVector(Lanes::uniform(total));
  for (int64_t bit = 1; bit < warpThreads; bit *= 2)
    if (reducedBits & bit)
      total = lanes.applyTo(op, {total, shuffle(total, bit)});

  if (int64_t warpBits = reducedBits & -warpThreads) {
    LaneBuilder own(builder, loc, cast<VectorType>(total.getType()).getNumElements());
    Value exchange = exchangeFor(lanes, op, getElementTypeOrSelf(total));
    auto slotOf = [&](int64_t bits) {
      Value other = builder.createOrFold<arith::XOrIOp>(loc, thread, lanes.index(bits));
      return Lanes{Lanes::Kind::Linear,
                   builder.createOrFold<arith::MulIOp>(loc, other, lanes.index(own.count)),
                   lanes.index(1)};
    };
    own.store(exchange, slotOf(0), Lanes::varying(total), Lanes::all());
    emitBarrier(builder, loc);
    for (int64_t bits = warpBits; bits; bits = (bits - 1) & warpBits)
      total = lanes.applyTo(op, {total, own.load(exchange, slotOf(bits), Lanes::all()).value});
    emitBarrier(builder, loc);
  }
  return isScalar ? vector::ExtractOp::create(builder, loc, total, 0) : total;
}

} // namespace llvmjit
