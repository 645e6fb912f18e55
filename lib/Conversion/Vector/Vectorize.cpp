// Turns each linalg.generic into loops.
//
// One loop, the axis, runs across vector lanes: first in whole groups of registers, then masked.
// Each op of the body is placed in the outermost loop that it depends on, so nothing is left for
// alias analysis to hoist. A branch whose condition differs between lanes runs both ways, masked.

#include "../Gpu/Threads.h"
#include "Lanes.h"
#include "NestAnalysis.h"
#include "RegisterBlocks.h"
#include "Transpose.h"
#include "llvmjit/Conversion/Passes.h"
#include "llvmjit/Jit/Target.h"
#include "llvmjit/Runtime/Abi.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/ScopedHashTable.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace llvmjit {

#define GEN_PASS_DEF_VECTORIZE
#include "llvmjit/Conversion/Passes.h.inc"

namespace {

/// A loop with branches is unrolled up to this length, so that their conditions fold.
constexpr int64_t maxUnrolledTrips = 4;
/// With up to this many branches, a test for lanes that all agree is cheaper than their masks.
constexpr unsigned maxTestedBranches = 2;

constexpr uint64_t allLoops = ~uint64_t(0);

using Values = SmallVector<Value, 2>;

class Vectorizer {
public:
  Vectorizer(Operation *generic, const NestAnalysis &nest)
      : nest(nest), builder(generic), loc(generic->getLoc()), lanes(builder, loc, 1),
        positions(nest.lengths.size()) {
    for (unsigned number = nest.inputCount; number < nest.operands.size(); ++number)
      if (nest.operands[number].identity)
        reductions.push_back(number);
  }

  void run() {
    Scope scope(known);
    for (const NestAnalysis::Operand &operand : nest.operands)
      addresses.push_back(Lanes::uniform(toIndex(operand.offset)));
    if (nest.forGpu)
      threads.emplace(lanes, nest);
    onlyIf(threads && threads->isSerial() ? threads->isFirst() : Value(),
           [&] { emitLevel(0, 0, {}); });
  }

private:
  using Scope = llvm::ScopedHashTableScope<Value, Lanes>;
  using Body = function_ref<Values(Value position, Values totals)>;

  Value yieldedFor(unsigned operand) const {
    return nest.body->getTerminator()->getOperand(operand - nest.inputCount);
  }
  Value toIndex(OpFoldResult value) { return getValueOrCreateConstantIndexOp(builder, loc, value); }

  /// A null condition is true.
  void onlyIf(Value condition, function_ref<void()> body) {
    OpBuilder::InsertionGuard guard(builder);
    if (condition)
      builder.setInsertionPointToStart(
          scf::IfOp::create(builder, loc, condition, false).thenBlock());
    body();
  }

  /// Emits what lies within the first `depth` loops, whose bits `open` has. `totals` are the
  /// running results of the reductions; returns their new values.
  Values emitLevel(size_t depth, uint64_t open, Values totals) {
    if (depth == nest.firstReduced) {
      for (unsigned number : reductions) {
        Lanes identity = Lanes::uniform(nest.operands[number].identity);
        LaneBuilder wide(builder, loc, isReducedAxis() ? nest.mainLanes : lanes.count);
        totals.push_back(nest.axis ? wide.toVector(identity) : identity.value);
      }
    }
    if (depth == nest.order.size() && nest.interleaved) {
      emitInterleaved(*nest.interleaved);
    } else if (depth == nest.order.size()) {
      totals = emitIteration(totals);
    } else {
      hoist(open);
      if (nest.order[depth] == nest.across)
        copyTransposed();
      totals = emitLoop(depth, open, totals);
    }
    if (depth != nest.firstReduced)
      return totals;
    for (auto [number, total] : llvm::zip(reductions, totals))
      storeTotal(number, total);
    return {};
  }

  void storeTotal(unsigned number, Value total) {
    Operation *combiner = yieldedFor(number).getDefiningOp();
    Lanes result{nest.axis ? Lanes::Kind::Varying : Lanes::Kind::Uniform, total};
    if (isReducedAxis())
      result = Lanes::uniform(
          vector::ExtractOp::create(builder, loc, lanes.foldHalves(combiner, total, 1), 0));
    Value isOwn;
    if (threads && threads->sharesResults()) {
      result.value = threads->combine(combiner, result.value);
      isOwn = andInRange(threads->isFirst());
    }
    onlyIf(isOwn,
           [&] { lanes.store(nest.operands[number].buffer, addresses[number], result, mask); });
  }

  Value andInRange(Value condition) {
    return isInRange ? arith::AndIOp::create(builder, loc, isInRange, condition) : condition;
  }

  bool isOutside(Value value) const {
    return !nest.body->getParent()->isAncestor(value.getParentRegion());
  }
  bool isReducedAxis() const { return nest.axis && !nest.isParallel[*nest.axis]; }

  void hoist(uint64_t open) {
    auto isReady = [&](Value value) {
      // `load` may find that it needs no vector of addresses.
      bool canWait = open == allLoops && value.getType().isIndex() && varies(value);
      return !value.use_empty() && !canWait && !(nest.loopsOf(value) & ~open);
    };
    for (Value argument : nest.body->getArguments())
      if (isReady(argument))
        evaluate(argument);
    auto isAtHand = [&](Value value) { return known.count(value) || isOutside(value); };
    nest.body->walk([&](Operation *op) {
      if (!op->getNumResults() || !isReady(op->getResult(0)))
        return;
      // Index arithmetic is safe outside its branch, unless it follows from a load in there.
      if (op->getBlock() == nest.body ||
          (op->getResult(0).getType().isIndex() && llvm::all_of(op->getOperands(), isAtHand)))
        evaluate(op->getResult(0));
    });
  }

  Values emitLoop(size_t depth, uint64_t open, Values totals) {
    unsigned loop = nest.order[depth];
    Value zero = lanes.index(0), end = toIndex(nest.lengths[loop]);
    auto descend = [&](const Lanes &position, Values running) {
      Scope scope(known);
      llvm::SaveAndRestore restore(addresses);
      enter(loop, position);
      return emitLevel(depth + 1, open | uint64_t(1) << loop, std::move(running));
    };
    if (threads)
      return repeatAcrossThreads(loop, end, totals, descend);
    if (loop != nest.axis)
      return repeat(zero, end, 1, totals, [&](Value at, Values running) {
        return descend(Lanes::uniform(at), std::move(running));
      });

    auto across = [&](Value at, Values running) {
      return descend({Lanes::Kind::Linear, at, lanes.index(1)}, std::move(running));
    };
    Value split =
        builder.createOrFold<arith::AndIOp>(loc, end, lanes.index(-int64_t(nest.mainLanes)));
    lanes.count = nest.mainLanes;
    totals = repeat(zero, split, lanes.count, totals, across);

    // Under outer reduction loops the totals go round again, so there the tail is as wide.
    bool narrows = !isReducedAxis() || depth == nest.firstReduced;
    lanes.count = narrows ? nest.lanes : nest.mainLanes;
    if (isReducedAxis())
      for (auto [number, total] : llvm::zip(reductions, totals))
        total = lanes.foldHalves(yieldedFor(number).getDefiningOp(), total, lanes.count);
    totals = repeat(split, end, lanes.count, totals, [&](Value at, Values running) {
      if (getConstantIntValue(end).value_or(1) % lanes.count)
        mask = {Lanes::Kind::Range, nullptr, builder.createOrFold<arith::SubIOp>(loc, end, at)};
      return across(at, std::move(running));
    });
    mask = Lanes::all();
    return totals;
  }

  /// Where threads share their results, all take every turn of the parallel loops. One that is past
  /// the end goes back to the last position, and neither sums nor stores anything there.
  Values repeatAcrossThreads(unsigned loop, Value end, Values totals,
                             function_ref<Values(const Lanes &, Values)> body) {
    int64_t unit = 1;
    if (loop == nest.axis)
      unit = lanes.count = nest.lanes;
    Value first =
        builder.createOrFold<arith::MulIOp>(loc, threads->placeAlong(loop), lanes.index(unit));
    bool staysTogether = threads->sharesResults() && nest.isParallel[loop];
    Value limit = end;
    if (isInRange && !nest.isParallel[loop])
      limit = arith::SelectOp::create(builder, loc, isInRange, end, lanes.index(0));
    auto turn = [&](Value at, Values running) {
      llvm::SaveAndRestore restoreRange(isInRange);
      llvm::SaveAndRestore restoreMask(mask);
      if (staysTogether) {
        at = builder.createOrFold<arith::AddIOp>(loc, at, first);
        isInRange =
            andInRange(arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::slt, at, end));
        Value last = builder.createOrFold<arith::AddIOp>(loc, end, lanes.index(-1));
        at = builder.createOrFold<arith::MinSIOp>(loc, at, last);
      }
      if (loop != nest.axis)
        return body(Lanes::uniform(at), std::move(running));
      if (staysTogether)
        at = builder.createOrFold<arith::AndIOp>(loc, at, lanes.index(-unit));
      if (getConstantIntValue(end).value_or(1) % unit)
        mask = {Lanes::Kind::Range, nullptr, builder.createOrFold<arith::SubIOp>(loc, end, at)};
      return body({Lanes::Kind::Linear, at, lanes.index(1)}, std::move(running));
    };
    return repeat(staysTogether ? lanes.index(0) : first, limit, threads->countAlong(loop) * unit,
                  std::move(totals), turn);
  }

  Values repeat(Value from, Value to, int64_t step, Values totals, Body body) {
    std::optional<int64_t> first = getConstantIntValue(from), last = getConstantIntValue(to);
    bool unrolls = nest.branches && step > 1 && nest.order.back() == nest.axis;
    if (first && last && *last - *first <= step * (unrolls ? maxUnrolledTrips : 1)) {
      for (int64_t at = *first; at < *last; at += step)
        totals = body(lanes.index(at), totals);
      return totals;
    }
    auto loop = scf::ForOp::create(builder, loc, from, to, lanes.index(step), totals,
                                   [&](OpBuilder &, Location, Value at, ValueRange running) {
                                     scf::YieldOp::create(builder, loc, body(at, running));
                                   });
    return loop.getResults();
  }

  Values emitIteration(Values totals) {
    Scope scope(known);
    for (auto [number, total] : llvm::zip(reductions, totals))
      known.insert(nest.body->getArgument(number),
                   nest.axis ? Lanes::varying(total) : Lanes::uniform(total));
    // An output may be an input's memory, so every load comes before the first store.
    hoist(allLoops);
    for (auto store : nest.body->getOps<memref::StoreOp>())
      lanes.store(store.getMemRef(), evaluate(store.getIndices().front()),
                  evaluate(store.getValue()), mask);
    Values next;
    for (unsigned number = nest.inputCount; number < nest.operands.size(); ++number) {
      Lanes value = evaluate(yieldedFor(number));
      if (!nest.operands[number].identity)
        lanes.store(nest.operands[number].buffer, addresses[number], value, mask);
      else if (isReducedAxis())
        next.push_back(lanes.select(mask, value, Lanes::varying(totals[next.size()])).value);
      else
        next.push_back(value.value);
    }
    return next;
  }

  void emitInterleaved(unsigned loop) {
    SmallVector<SmallVector<Value, 4>> parts(nest.operands.size());
    for (int64_t at = 0; at < *getConstantIntValue(nest.lengths[loop]); ++at) {
      Scope scope(known);
      llvm::SaveAndRestore restore(addresses);
      enter(loop, Lanes::uniform(lanes.index(at)));
      hoist(allLoops);
      for (unsigned number = nest.inputCount; number < parts.size(); ++number)
        parts[number].push_back(lanes.toVector(evaluate(yieldedFor(number))));
    }
    for (unsigned number = nest.inputCount; number < parts.size(); ++number)
      lanes.storeInterleaved(nest.operands[number].buffer, addresses[number].value, parts[number],
                             mask);
  }

  void copyTransposed() {
    for (auto [number, operand] : llvm::enumerate(nest.operands)) {
      if (!operand.isTransposed)
        continue;
      auto entry = OpBuilder::atBlockBegin(
          &nest.body->getParentOp()->getParentOfType<FunctionOpInterface>().front());
      auto type =
          MemRefType::get(nest.copyRows * nest.copyPitch, getElementTypeOrSelf(operand.buffer));
      copies[number] =
          memref::AllocaOp::create(entry, loc, type, entry.getI64IntegerAttr(bufferAlignment));
      Tile tile{operand.buffer, addresses[number].value, toIndex(operand.strides[*nest.axis]),
                toIndex(nest.lengths[*nest.axis]), toIndex(nest.lengths[*nest.across])};
      transposeInto(LaneBuilder(builder, loc, nest.copySquare), tile, copies[number],
                    nest.copyPitch);
    }
  }

  Lanes loadOperand(unsigned number) {
    if (!nest.operands[number].isTransposed)
      return lanes.load(nest.operands[number].buffer, addresses[number], mask);
    Lanes row =
        lanes.multiply(positions[*nest.across], Lanes::uniform(lanes.index(nest.copyPitch)));
    return lanes.load(copies[number], lanes.add(row, positions[*nest.axis]), mask);
  }

  /// See LaneBuilder::applyIfLinear.
  std::optional<Lanes> evaluateIfLinear(Value index, Value &holds) {
    Operation *op = index.getDefiningOp();
    if (!varies(index) || isa_and_nonnull<linalg::IndexOp>(op))
      return evaluate(index);
    if (!op || op->getNumOperands() != 2)
      return std::nullopt;
    std::optional<Lanes> a = evaluateIfLinear(op->getOperand(0), holds);
    std::optional<Lanes> b = a ? evaluateIfLinear(op->getOperand(1), holds) : a;
    return b ? lanes.applyIfLinear(op, *a, *b, holds) : b;
  }

  /// An address that wraps around or is clamped is mostly contiguous from one lane to the next.
  Lanes load(Value buffer, Value index) {
    auto anywhere = [&] {
      Scope scope(known);
      return lanes.load(buffer, evaluate(index), mask);
    };
    Value holds;
    std::optional<Lanes> line = evaluateIfLinear(index, holds);
    if (!line || !holds || !line->step)
      return anywhere();
    Value one = lanes.index(1);
    holds = builder.createOrFold<arith::AndIOp>(
        loc, holds,
        builder.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, line->step, one));
    return emitIf(
        holds, true,
        [&] { return lanes.load(buffer, {Lanes::Kind::Linear, line->value, one}, mask); },
        anywhere);
  }

  /// Moves to `position` along `loop`. The caller restores `addresses` when it leaves the loop.
  void enter(unsigned loop, const Lanes &position) {
    positions[loop] = position;
    for (auto [address, operand] : llvm::zip(addresses, nest.operands))
      if (OpFoldResult stride = operand.strides[loop])
        address = lanes.add(address, lanes.multiply(position, Lanes::uniform(toIndex(stride))));
  }

  Lanes evaluate(Value value) {
    if (known.count(value))
      return known.lookup(value);
    if (isOutside(value))
      return Lanes::uniform(value);
    Lanes result = compute(value);
    known.insert(value, result);
    return result;
  }

  Lanes compute(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value))
      return loadOperand(argument.getArgNumber());
    Operation *op = value.getDefiningOp();
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return positions[index.getDim()];
    if (auto read = dyn_cast<memref::LoadOp>(op))
      return load(read.getMemRef(), read.getIndices().front());
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return computeBranch(branch);
    return lanes.apply(op, llvm::map_to_vector(op->getOperands(),
                                               [&](Value operand) { return evaluate(operand); }));
  }

  Lanes evaluateBlock(Block &block, const Lanes &active) {
    Scope scope(known);
    llvm::SaveAndRestore restore(mask, active);
    return evaluate(block.getTerminator()->getOperand(0));
  }

  bool varies(Value value) const { return nest.axis && nest.loopsOf(value) >> *nest.axis & 1; }

  /// An `scf.if` whose results are what the two functions return.
  Lanes emitIf(Value condition, bool isVector, function_ref<Lanes()> onTrue,
               function_ref<Lanes()> onFalse) {
    if (std::optional<int64_t> fixed = getConstantIntValue(condition))
      return *fixed ? onTrue() : onFalse();
    auto yield = [&](function_ref<Lanes()> compute) {
      return [=, this](OpBuilder &, Location) {
        Lanes result = compute();
        scf::YieldOp::create(builder, loc, isVector ? lanes.toVector(result) : result.value);
      };
    };
    Value result =
        scf::IfOp::create(builder, loc, condition, yield(onTrue), yield(onFalse)).getResult(0);
    return isVector ? Lanes::varying(result) : Lanes::uniform(result);
  }

  /// Whether a block is better run with no lane active than tested for that, and is safe then.
  bool isSpeculable(Block &block) const {
    size_t work = 0;
    for (Operation &op : block.without_terminator()) {
      if (isa<scf::IfOp>(op) || (isa<memref::LoadOp>(op) && !varies(op.getResult(0))))
        return false;
      work += !op.getResult(0).getType().isIndex();
    }
    return work <= 3;
  }

  Lanes computeBranch(scf::IfOp branch) {
    Lanes condition = evaluate(branch.getCondition());
    if (condition.isUniform())
      return emitIf(
          condition.value, varies(branch.getResult(0)),
          [&] { return evaluateBlock(*branch.thenBlock(), mask); },
          [&] { return evaluateBlock(*branch.elseBlock(), mask); });
    auto masked = [&](Block &block, const Lanes &taken) {
      Lanes active = lanes.both(mask, taken);
      if (isSpeculable(block))
        return evaluateBlock(block, active);
      return emitIf(
          lanes.any(active), true, [&] { return evaluateBlock(block, active); },
          [&] {
            return Lanes::uniform(
                arith::ConstantOp::create(builder, loc, builder.getZeroAttr(branch.getType(0))));
          });
    };
    auto mixed = [&] {
      Lanes onTrue = masked(*branch.thenBlock(), condition);
      return lanes.select(condition, onTrue, masked(*branch.elseBlock(), lanes.negate(condition)));
    };
    if (condition.kind != Lanes::Kind::Range || !mask.isAll() || nest.branches > maxTestedBranches)
      return mixed();
    auto mixedOrNone = [&] {
      return emitIf(lanes.any(condition), true, mixed,
                    [&] { return evaluateBlock(*branch.elseBlock(), mask); });
    };
    return emitIf(
        lanes.every(condition), true, [&] { return evaluateBlock(*branch.thenBlock(), mask); },
        mixedOrNone);
  }

  const NestAnalysis &nest;
  OpBuilder builder;
  Location loc;
  LaneBuilder lanes;
  /// The numbers of the operands that are reduced into.
  SmallVector<unsigned, 2> reductions;
  SmallVector<Lanes> positions;
  /// Of each operand, at the start of the loops that have not been entered.
  SmallVector<Lanes> addresses;
  /// The transposed copy of each operand that has one.
  DenseMap<size_t, Value> copies;
  Lanes mask = Lanes::all();
  std::optional<Threads> threads;
  /// Null where every thread is within the parallel loops.
  Value isInRange;
  llvm::ScopedHashTable<Value, Lanes> known;
};

struct Vectorize : impl::VectorizeBase<Vectorize> {
  using VectorizeBase::VectorizeBase;

  void runOnOperation() override {
    unsigned bits = forGpu ? threadVectorBits : vectorBits ? vectorBits : Target::host().vectorBits;
    if (bits < 128 || !llvm::isPowerOf2_32(bits)) {
      getOperation().emitError("expected vector-bits to be a power of two from 128, found ")
          << bits;
      return signalPassFailure();
    }
    SmallVector<linalg::GenericOp> generics;
    getOperation().walk([&](linalg::GenericOp generic) { generics.push_back(generic); });
    for (linalg::GenericOp generic : generics) {
      OpBuilder after(generic->getBlock(), std::next(generic->getIterator()));
      if (forGpu && !llvm::hasSingleElement(generic->getBlock()->getOps<linalg::GenericOp>()))
        emitBarrier(after, generic.getLoc());
    }
    for (linalg::GenericOp generic : generics) {
      FailureOr<NestAnalysis> nest = NestAnalysis::analyze(generic, bits, forGpu);
      if (failed(nest))
        return signalPassFailure();
      std::optional<RegisterBlocks> blocks = RegisterBlocks::of(generic);
      if (!blocks)
        Vectorizer(generic, *nest).run();
      else if (failed(forGpu ? generic.emitOpError(
                                   "is blocked for a CPU; run --trace-expand-contractions first")
                             : emitRegisterBlocks(generic, *nest, *blocks)))
        return signalPassFailure();
      generic.erase();
    }
  }
};

} // namespace
} // namespace llvmjit
