// Scalar ops, loads and stores across lanes.

#include "Lanes.h"

#include "NestAnalysis.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using Kind = llvmjit::Lanes::Kind;

namespace llvmjit {
namespace {

bool isAffine(const Lanes &lanes) { return lanes.isUniform() || lanes.kind == Kind::Linear; }

std::optional<int64_t> constantStep(const Lanes &lanes) {
  return lanes.kind == Kind::Linear ? getConstantIntValue(lanes.step) : std::nullopt;
}

/// How many lanes a mask has, if they are the first ones and their number is fixed.
std::optional<int64_t> constantPrefix(const Lanes &mask) {
  bool isPrefix = mask.kind == Kind::Range && !mask.value && mask.step;
  return isPrefix ? getConstantIntValue(mask.step) : std::nullopt;
}

/// `a op b`, where a null operand is the op's identity.
template <typename OpT> Value foldOptional(OpBuilder &builder, Location loc, Value a, Value b) {
  if (a && b)
    return builder.createOrFold<OpT>(loc, a, b);
  return a ? a : b;
}

/// LLVM 22 folds a masked load into a permutation's memory operand, which reads all of its lanes.
Value keepApart(OpBuilder &builder, Value loaded) {
  auto type = cast<VectorType>(loaded.getType());
  unsigned bits = type.getElementTypeBitWidth();
  if (bits < 32)
    return loaded;
  Location loc = loaded.getLoc();
  Type floats = type.clone(bits == 32 ? Type(builder.getF32Type()) : builder.getF64Type());
  auto fence = LLVM::CallIntrinsicOp::create(
      builder, loc, floats, builder.getStringAttr("llvm.arithmetic.fence"),
      builder.createOrFold<vector::BitCastOp>(loc, floats, loaded));
  return builder.createOrFold<vector::BitCastOp>(loc, type, fence.getResult(0));
}

} // namespace

Value LaneBuilder::index(int64_t value) const {
  return arith::ConstantIndexOp::create(builder, loc, value);
}

Value LaneBuilder::broadcast(Value scalar, unsigned lanes) const {
  return builder.createOrFold<vector::BroadcastOp>(loc, VectorType::get(lanes, scalar.getType()),
                                                   scalar);
}

Value LaneBuilder::iota(Type element, unsigned lanes, int64_t step) const {
  SmallVector<Attribute> values;
  for (unsigned lane = 0; lane < lanes; ++lane)
    values.push_back(builder.getIntegerAttr(element, lane * step));
  return arith::ConstantOp::create(builder, loc,
                                   DenseElementsAttr::get(VectorType::get(lanes, element), values));
}

Value LaneBuilder::rangeMask(Value from, Value to, unsigned lanes) const {
  Type i32 = builder.getI32Type();
  auto compare = [&](arith::CmpIPredicate predicate, Value bound) -> Value {
    if (!bound)
      return {};
    bound = builder.createOrFold<arith::MaxSIOp>(loc, bound, index(0));
    bound = builder.createOrFold<arith::MinSIOp>(loc, bound, index(lanes));
    bound = builder.createOrFold<arith::IndexCastOp>(loc, i32, bound);
    return builder.createOrFold<arith::CmpIOp>(loc, predicate, iota(i32, lanes),
                                               broadcast(bound, lanes));
  };
  Value lower = compare(arith::CmpIPredicate::sge, from);
  Value upper = compare(arith::CmpIPredicate::slt, from || to ? to : index(lanes));
  return foldOptional<arith::AndIOp>(builder, loc, lower, upper);
}

Value LaneBuilder::toVector(const Lanes &lanes) const {
  if (lanes.kind == Kind::Varying)
    return lanes.value;
  if (lanes.kind == Kind::Range)
    return rangeMask(lanes.value, lanes.step, count);
  Value start = broadcast(lanes.value, count);
  if (lanes.isUniform())
    return start;
  Value steps = builder.createOrFold<arith::MulIOp>(loc, iota(builder.getIndexType(), count),
                                                    broadcast(lanes.step, count));
  return builder.createOrFold<arith::AddIOp>(loc, start, steps);
}

Lanes LaneBuilder::add(const Lanes &a, const Lanes &b) const {
  if (!isAffine(a) || !isAffine(b))
    return Lanes::varying(arith::AddIOp::create(builder, loc, toVector(a), toVector(b)));
  Value step = foldOptional<arith::AddIOp>(builder, loc, a.step, b.step);
  return {step ? Kind::Linear : Kind::Uniform,
          builder.createOrFold<arith::AddIOp>(loc, a.value, b.value), step};
}

Lanes LaneBuilder::multiply(const Lanes &a, const Lanes &b) const {
  if (!b.isUniform() && a.isUniform())
    return multiply(b, a);
  if (!isAffine(a) || !b.isUniform())
    return Lanes::varying(arith::MulIOp::create(builder, loc, toVector(a), toVector(b)));
  return {a.kind, builder.createOrFold<arith::MulIOp>(loc, a.value, b.value),
          a.step ? builder.createOrFold<arith::MulIOp>(loc, a.step, b.value) : Value()};
}

std::optional<Lanes> LaneBuilder::compareWithZero(const Lanes &linear) const {
  int64_t step = constantStep(linear).value_or(0);
  if (!step)
    return std::nullopt;
  Value steps = builder.createOrFold<arith::FloorDivSIOp>(loc, linear.value, index(std::abs(step)));
  if (step > 0)
    return Lanes{Kind::Range, builder.createOrFold<arith::SubIOp>(loc, index(0), steps)};
  return Lanes{Kind::Range, nullptr, builder.createOrFold<arith::AddIOp>(loc, steps, index(1))};
}

Lanes LaneBuilder::apply(Operation *op, ArrayRef<Lanes> operands) const {
  if (llvm::all_of(operands, [](const Lanes &lanes) { return lanes.isUniform(); }))
    return Lanes::uniform(
        applyTo(op, llvm::map_to_vector(operands, [](const Lanes &lanes) { return lanes.value; })));
  Type type = op->getResult(0).getType();
  if (type.isIndex() && isa<arith::AddIOp>(op))
    return add(operands[0], operands[1]);
  if (type.isIndex() && isa<arith::MulIOp>(op))
    return multiply(operands[0], operands[1]);
  if (type.isInteger(1) && isa<arith::AndIOp>(op))
    return both(operands[0], operands[1]);
  if (auto compare = dyn_cast<arith::CmpIOp>(op);
      compare && compare.getPredicate() == arith::CmpIPredicate::sge &&
      isZeroInteger(compare.getRhs()))
    if (std::optional<Lanes> range = compareWithZero(operands[0]))
      return *range;
  return Lanes::varying(applyTo(
      op, llvm::map_to_vector(operands, [&](const Lanes &lanes) { return toVector(lanes); })));
}

// LLVM's maximum and minimum also order the zeros, which eager's do not and which takes several
// more instructions. `maxnumf` only appears with an accumulator, never NaN, as its first operand.
Value LaneBuilder::applyTo(Operation *op, ValueRange operands) const {
  Location at = op->getLoc();
  if (isa<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp>(op)) {
    using Predicate = arith::CmpFPredicate;
    Value a = operands[0], b = operands[1];
    Predicate wins = isa<arith::MinimumFOp>(op) ? Predicate::OLT : Predicate::OGT;
    Value best =
        arith::SelectOp::create(builder, at, arith::CmpFOp::create(builder, at, wins, b, a), b, a);
    if (isa<arith::MaxNumFOp>(op))
      return best;
    Value isNaN = arith::CmpFOp::create(builder, at, Predicate::UNO, b, b);
    return arith::SelectOp::create(builder, at, isNaN, b, best);
  }
  Operation *clone = builder.insert(op->clone());
  clone->setOperands(operands);
  if (auto shape = operands.empty() ? nullptr : dyn_cast<VectorType>(operands[0].getType()))
    clone->getResult(0).setType(shape.clone(op->getResult(0).getType()));
  return clone->getResult(0);
}

Lanes LaneBuilder::select(const Lanes &mask, const Lanes &onTrue, const Lanes &onFalse) const {
  if (mask.isAll())
    return onTrue;
  return Lanes::varying(builder.createOrFold<arith::SelectOp>(loc, toVector(mask), toVector(onTrue),
                                                              toVector(onFalse)));
}

Lanes LaneBuilder::both(const Lanes &a, const Lanes &b) const {
  if (a.isAll() || b.isAll())
    return a.isAll() ? b : a;
  if (a.isUniform() && b.kind == Kind::Range)
    return both(b, a);
  if (a.kind == Kind::Range && b.isUniform())
    return {Kind::Range, a.value,
            builder.createOrFold<arith::SelectOp>(loc, b.value, a.step ? a.step : index(count),
                                                  index(0))};
  if (a.kind == Kind::Range && b.kind == Kind::Range)
    return {Kind::Range, foldOptional<arith::MaxSIOp>(builder, loc, a.value, b.value),
            foldOptional<arith::MinSIOp>(builder, loc, a.step, b.step)};
  return Lanes::varying(builder.createOrFold<arith::AndIOp>(loc, toVector(a), toVector(b)));
}

Lanes LaneBuilder::negate(const Lanes &mask) const {
  if (mask.kind == Kind::Range && bool(mask.value) != bool(mask.step))
    return {Kind::Range, mask.step, mask.value};
  return Lanes::varying(
      builder.createOrFold<arith::XOrIOp>(loc, toVector(mask), toVector(Lanes::all())));
}

Value LaneBuilder::any(const Lanes &mask) const {
  if (mask.kind != Kind::Range)
    return vector::ReductionOp::create(builder, loc, vector::CombiningKind::OR, toVector(mask));
  Lanes clipped = both(mask, {Kind::Range, index(0), index(count)});
  return builder.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::slt, clipped.value,
                                             clipped.step);
}

Value LaneBuilder::every(const Lanes &range) const {
  auto atMost = [&](Value a, Value b) -> Value {
    return a && b ? builder.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::sle, a, b)
                  : Value();
  };
  return foldOptional<arith::AndIOp>(builder, loc, atMost(range.value, index(0)),
                                     atMost(index(count), range.step));
}

// A quotient is monotonic and the difference of two lines changes sign once at most, so what the
// first lane and the last agree on holds for all.
std::optional<Lanes> LaneBuilder::applyIfLinear(Operation *op, const Lanes &a, const Lanes &b,
                                                Value &holds) const {
  if (isa<arith::AddIOp>(op))
    return add(a, b);
  if (isa<arith::MulIOp>(op) && (a.isUniform() || b.isUniform()))
    return multiply(a, b);
  if (a.isUniform() && b.isUniform())
    return apply(op, {a, b});
  auto stepOf = [&](const Lanes &x) { return x.step ? x.step : index(0); };
  auto lastOf = [&](const Lanes &x) {
    return builder.createOrFold<arith::AddIOp>(
        loc, x.value, builder.createOrFold<arith::MulIOp>(loc, stepOf(x), index(count - 1)));
  };
  auto compare = [&](arith::CmpIPredicate predicate, Value x, Value y) {
    return builder.createOrFold<arith::CmpIOp>(loc, predicate, x, y);
  };
  auto assume = [&](Value fact) { holds = foldOptional<arith::AndIOp>(builder, loc, holds, fact); };
  if (isa<arith::DivUIOp, arith::FloorDivSIOp>(op) && b.isUniform() &&
      getConstantIntValue(b.value).value_or(count) >= count) {
    Value first = applyTo(op, {a.value, b.value});
    assume(compare(arith::CmpIPredicate::eq, first, applyTo(op, {lastOf(a), b.value})));
    return Lanes::uniform(first);
  }
  if (!isa<arith::MinSIOp, arith::MaxSIOp>(op))
    return std::nullopt;
  auto wins = isa<arith::MinSIOp>(op) ? arith::CmpIPredicate::sle : arith::CmpIPredicate::sge;
  Value isA = compare(wins, a.value, b.value);
  assume(compare(arith::CmpIPredicate::eq, isA, compare(wins, lastOf(a), lastOf(b))));
  return Lanes{Kind::Linear, builder.createOrFold<arith::SelectOp>(loc, isA, a.value, b.value),
               builder.createOrFold<arith::SelectOp>(loc, isA, stepOf(a), stepOf(b))};
}

/// A scalar start and a vector of offsets, which are 32 bits wide if they can be.
std::pair<Value, Value> LaneBuilder::splitAddress(const Lanes &address) const {
  if (std::optional<int64_t> step = constantStep(address); step && llvm::isInt<24>(*step))
    return {address.value, iota(builder.getI32Type(), count, *step)};
  return {index(0), toVector(address)};
}

Lanes LaneBuilder::load(Value buffer, const Lanes &address, const Lanes &mask) const {
  if (address.isUniform())
    return Lanes::uniform(memref::LoadOp::create(builder, loc, buffer, address.value));
  Type element = getElementTypeOrSelf(buffer);
  auto zeros = [&](unsigned lanes) {
    return arith::ConstantOp::create(builder, loc,
                                     builder.getZeroAttr(VectorType::get(lanes, element)));
  };
  auto loadRun = [&](Value start, const Lanes &active, unsigned lanes) -> Value {
    auto type = VectorType::get(lanes, element);
    if (active.isAll())
      return vector::LoadOp::create(builder, loc, type, buffer, start);
    return vector::MaskedLoadOp::create(builder, loc, type, buffer, start,
                                        LaneBuilder(builder, loc, lanes).toVector(active),
                                        zeros(lanes));
  };
  int64_t step = constantStep(address).value_or(0);
  if (step == 1)
    return Lanes::varying(loadRun(address.value, mask, count));

  if (mask.kind == Kind::Range && step && step >= -1 && step <= maxShuffledStride) {
    // Lane `n` is element `first + n * step` of a run, of which only the part in use is read.
    int64_t first = step < 0 ? count - 1 : 0;
    auto elementOf = [&](Value lane, int64_t shift) {
      return lane ? add(multiply(Lanes::uniform(lane), Lanes::uniform(index(step))),
                        Lanes::uniform(index(first + shift)))
                        .value
                  : Value();
    };
    Lanes clipped = step < 0 ? mask : both(mask, {Kind::Range, nullptr, index(count)});
    Lanes used =
        step < 0
            ? Lanes{Kind::Range, elementOf(clipped.step, 1), elementOf(clipped.value, 1)}
            : Lanes{Kind::Range, elementOf(clipped.value, 0), elementOf(clipped.step, 1 - step)};
    Value start = builder.createOrFold<arith::SubIOp>(loc, address.value, index(first));
    // LLVM takes a masked load of any other length apart, element by element.
    Value run = loadRun(start, used, llvm::bit_ceil(count * unsigned(std::abs(step))));
    run = keepApart(builder, run);
    auto picks = llvm::map_to_vector(llvm::seq<int64_t>(count),
                                     [&](int64_t lane) { return first + lane * step; });
    return Lanes::varying(vector::ShuffleOp::create(builder, loc, run, run, picks));
  }
  auto [start, offsets] = splitAddress(address);
  return Lanes::varying(vector::GatherOp::create(builder, loc, VectorType::get(count, element),
                                                 buffer, start, offsets, toVector(mask),
                                                 zeros(count)));
}

void LaneBuilder::store(Value buffer, const Lanes &address, const Lanes &value,
                        const Lanes &mask) const {
  if (address.isUniform()) {
    memref::StoreOp::create(builder, loc, value.value, buffer, address.value);
  } else if (constantStep(address) != 1) {
    auto [start, offsets] = splitAddress(address);
    vector::ScatterOp::create(builder, loc, Type(), buffer, start, offsets, toVector(mask),
                              toVector(value));
  } else if (mask.isAll()) {
    vector::StoreOp::create(builder, loc, toVector(value), buffer, address.value);
  } else if (std::optional<int64_t> active = constantPrefix(mask);
             active && getElementTypeOrSelf(buffer).isInteger()) {
    // LLVM 22 turns a truncating masked store of one lane into a store of the untruncated element
    // (reduceMaskedStoreToScalarStore), also when that lane is what splitting a vector leaves.
    Value whole = toVector(value);
    for (int64_t first = 0, end = std::min<int64_t>(*active, count); first < end;) {
      int64_t next = first + int64_t(llvm::bit_floor(uint64_t(end - first)));
      Value part = vector::ShuffleOp::create(builder, loc, whole, whole,
                                             llvm::to_vector(llvm::seq(first, next)));
      Value at = builder.createOrFold<arith::AddIOp>(loc, address.value, index(first));
      vector::StoreOp::create(builder, loc, part, buffer, at);
      first = next;
    }
  } else {
    vector::MaskedStoreOp::create(builder, loc, buffer, address.value, toVector(mask),
                                  toVector(value));
  }
}

void LaneBuilder::storeInterleaved(Value buffer, Value start, ArrayRef<Value> parts,
                                   const Lanes &mask) const {
  int64_t ways = int64_t(parts.size()), width = count;
  auto join = [&](Value a, Value b) -> Value {
    return vector::ShuffleOp::create(builder, loc, a, b, llvm::to_vector(llvm::seq(2 * width)));
  };
  Value low = ways == 2 ? parts[0] : join(parts[0], parts[1]);
  Value high = ways == 2 ? parts[1] : join(parts[2], parts.back());
  for (int64_t first = 0; first < ways * width; first += width) {
    auto picks = llvm::map_to_vector(llvm::seq(first, first + width), [&](int64_t element) {
      return element % ways * width + element / ways;
    });
    Lanes active = mask;
    if (mask.step)
      active.step = builder.createOrFold<arith::SubIOp>(
          loc, builder.createOrFold<arith::MulIOp>(loc, mask.step, index(ways)), index(first));
    Value at = builder.createOrFold<arith::AddIOp>(loc, start, index(first));
    store(buffer, {Kind::Linear, at, index(1)},
          Lanes::varying(vector::ShuffleOp::create(builder, loc, low, high, picks)), active);
  }
}

Value LaneBuilder::foldHalves(Operation *op, Value vector, unsigned remaining) const {
  for (int64_t half = cast<VectorType>(vector.getType()).getNumElements() / 2; half >= remaining;
       half /= 2) {
    auto part = [&](int64_t start) -> Value {
      return vector::ShuffleOp::create(builder, loc, vector, vector,
                                       llvm::to_vector(llvm::seq(start, start + half)));
    };
    vector = applyTo(op, {part(0), part(half)});
  }
  return vector;
}

} // namespace llvmjit
