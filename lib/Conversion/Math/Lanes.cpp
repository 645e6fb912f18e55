// Builds the ops behind the notation of Lanes.h.

#include "Lanes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>
#include <bit>

using namespace mlir;

namespace llvmjit::inlined {
namespace {

template <typename Op, typename Result, typename... Args>
Result emit(Emitter *emitter, Args... args) {
  return {emitter, Op::create(emitter->builder, emitter->loc, args...).getResult()};
}

/// The type with the shape of `like` and the given element type.
Type withElement(Value like, Type element) {
  auto vector = dyn_cast<VectorType>(like.getType());
  return vector ? vector.clone(element) : element;
}

unsigned widthOf(Value value) { return getElementTypeOrSelf(value).getIntOrFloatBitWidth(); }

TypedAttr splat(Value like, Attribute element) {
  if (auto vector = dyn_cast<VectorType>(like.getType()))
    return DenseElementsAttr::get(vector, element);
  return cast<TypedAttr>(element);
}

/// Turns the literals among `operands` into constants of the others' type.
Emitter *materialize(std::initializer_list<Real *> operands) {
  auto typed = std::ranges::find_if(operands, [](Real *operand) { return operand->emitter; });
  assert(typed != operands.end() && "an operation on literals alone has no type");
  for (Real *operand : operands)
    if (!operand->emitter)
      *operand = (*typed)->constant(operand->literal);
  return (*typed)->emitter;
}

template <typename Op> Real binary(Real a, Real b) {
  Emitter *emitter = materialize({&a, &b});
  return emit<Op, Real>(emitter, a.value, b.value);
}

Mask compare(arith::CmpFPredicate predicate, Real a, Real b) {
  Emitter *emitter = materialize({&a, &b});
  return emit<arith::CmpFOp, Mask>(emitter, predicate, a.value, b.value);
}

template <typename Op> Bits withConstant(Bits a, int64_t b) {
  return emit<Op, Bits>(a.emitter, a.value, a.constant(b).value);
}

Value callScalar(OpBuilder &builder, Location loc, StringRef name, Value x) {
  Type type = x.getType();
  std::string symbol = name.str() + (type.isF32() ? "f" : "");
  Operation *module = SymbolTable::getNearestSymbolTable(builder.getBlock()->getParentOp());
  if (!SymbolTable::lookupSymbolIn(module, symbol)) {
    auto top = OpBuilder::atBlockBegin(&module->getRegion(0).front());
    func::FuncOp::create(top, loc, symbol, top.getFunctionType(type, type)).setPrivate();
  }
  return func::CallOp::create(builder, loc, symbol, type, x).getResult(0);
}

/// A loop rather than a call per lane, to keep a path that rarely runs small.
Real callEachLane(StringRef name, Real x) {
  OpBuilder &builder = x.emitter->builder;
  Location loc = x.emitter->loc;
  auto type = dyn_cast<VectorType>(x.value.getType());
  if (!type)
    return {x.emitter, callScalar(builder, loc, name, x.value)};

  Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
  Value lanes = arith::ConstantIndexOp::create(builder, loc, type.getNumElements());
  Value one = arith::ConstantIndexOp::create(builder, loc, 1);
  auto loop = scf::ForOp::create(builder, loc, zero, lanes, one, x.value);
  auto body = OpBuilder::atBlockBegin(loop.getBody());
  OpFoldResult lane = loop.getInductionVar();
  Value input = vector::ExtractOp::create(body, loc, x.value, lane);
  Value output = callScalar(body, loc, name, input);
  Value updated = vector::InsertOp::create(body, loc, output, loop.getRegionIterArg(0), lane);
  scf::YieldOp::create(body, loc, updated);
  return {x.emitter, loop.getResult(0)};
}

} // namespace

Bits Bits::constant(int64_t number) const {
  APInt bits(widthOf(value), number, /*isSigned=*/true, /*implicitTrunc=*/true);
  auto element = IntegerAttr::get(getElementTypeOrSelf(value), bits);
  return emit<arith::ConstantOp, Bits>(emitter, splat(value, element));
}

bool Real::isF32() const { return widthOf(value) == 32; }

int64_t Real::encode(double number) const {
  return isF32() ? std::bit_cast<int32_t>(static_cast<float>(number))
                 : std::bit_cast<int64_t>(number);
}

Real Real::constant(double number) const {
  auto element = FloatAttr::get(getElementTypeOrSelf(value), number);
  return emit<arith::ConstantOp, Real>(emitter, splat(value, element));
}

Real operator+(Real a, Real b) { return binary<arith::AddFOp>(a, b); }
Real operator-(Real a, Real b) { return binary<arith::SubFOp>(a, b); }
Real operator*(Real a, Real b) { return binary<arith::MulFOp>(a, b); }
Real operator/(Real a, Real b) { return binary<arith::DivFOp>(a, b); }
Real operator-(Real a) { return emit<arith::NegFOp, Real>(a.emitter, a.value); }
Real abs(Real a) { return emit<math::AbsFOp, Real>(a.emitter, a.value); }
Real sqrt(Real a) { return emit<math::SqrtOp, Real>(a.emitter, a.value); }
Real trunc(Real a) { return emit<math::TruncOp, Real>(a.emitter, a.value); }
Real copysign(Real magnitude, Real sign) { return binary<math::CopySignOp>(magnitude, sign); }

Real fma(Real a, Real b, Real c) {
  Emitter *emitter = materialize({&a, &b, &c});
  return emit<math::FmaOp, Real>(emitter, a.value, b.value, c.value);
}

Real ldexp(Real a, Bits exponent) {
  // The dialect's own op for this intrinsic takes only a scalar exponent.
  OpBuilder &builder = a.emitter->builder;
  auto call = LLVM::CallIntrinsicOp::create(builder, a.emitter->loc, a.value.getType(),
                                            builder.getStringAttr("llvm.ldexp"),
                                            ValueRange{a.value, exponent.value});
  return {a.emitter, call.getResult(0)};
}

Real polynomial(Real x, ArrayRef<double> coefficients) {
  Real sum = coefficients.back();
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = fma(sum, x, coefficient);
  return sum;
}

Mask operator<(Real a, Real b) { return compare(arith::CmpFPredicate::OLT, a, b); }
Mask operator>(Real a, Real b) { return compare(arith::CmpFPredicate::OGT, a, b); }
Mask operator==(Real a, Real b) { return compare(arith::CmpFPredicate::OEQ, a, b); }
Mask operator&(Mask a, Mask b) { return emit<arith::AndIOp, Mask>(a.emitter, a.value, b.value); }
Mask operator|(Mask a, Mask b) { return emit<arith::OrIOp, Mask>(a.emitter, a.value, b.value); }

Mask operator!(Mask a) {
  return {a.emitter, withConstant<arith::XOrIOp>({a.emitter, a.value}, -1).value};
}

Mask signBit(Real a) {
  Bits bits = asBits(a);
  return emit<arith::CmpIOp, Mask>(a.emitter, arith::CmpIPredicate::slt, bits.value,
                                   bits.constant(0).value);
}

Real select(Mask mask, Real a, Real b) {
  Emitter *emitter = materialize({&a, &b});
  return emit<arith::SelectOp, Real>(emitter, mask.value, a.value, b.value);
}

Bits select(Mask mask, Bits a, Bits b) {
  return emit<arith::SelectOp, Bits>(a.emitter, mask.value, a.value, b.value);
}

Bits operator+(Bits a, int64_t b) { return withConstant<arith::AddIOp>(a, b); }
Bits operator-(Bits a, Bits b) { return emit<arith::SubIOp, Bits>(a.emitter, a.value, b.value); }
Bits operator&(Bits a, int64_t b) { return withConstant<arith::AndIOp>(a, b); }
Bits operator^(Bits a, Bits b) { return emit<arith::XOrIOp, Bits>(a.emitter, a.value, b.value); }
Bits unsignedMin(Bits a, int64_t b) { return withConstant<arith::MinUIOp>(a, b); }
Bits operator<<(Bits a, int count) { return withConstant<arith::ShLIOp>(a, count); }
Bits operator>>(Bits a, int count) { return withConstant<arith::ShRSIOp>(a, count); }

Bits asBits(Real a) {
  Type element = a.emitter->builder.getIntegerType(widthOf(a.value));
  return emit<arith::BitcastOp, Bits>(a.emitter, withElement(a.value, element), a.value);
}

Real asReal(Bits a) {
  OpBuilder &builder = a.emitter->builder;
  Type element = widthOf(a.value) == 32 ? builder.getF32Type() : builder.getF64Type();
  return emit<arith::BitcastOp, Real>(a.emitter, withElement(a.value, element), a.value);
}

Bits lowWord(Bits a) {
  if (widthOf(a.value) == 32)
    return a;
  Type type = withElement(a.value, a.emitter->builder.getI32Type());
  return emit<arith::TruncIOp, Bits>(a.emitter, type, a.value);
}

Real toReal(Bits a, Real like) {
  return emit<arith::SIToFPOp, Real>(a.emitter, like.value.getType(), a.value);
}

Real toF64(Real f32) {
  Type type = withElement(f32.value, f32.emitter->builder.getF64Type());
  return emit<arith::ExtFOp, Real>(f32.emitter, type, f32.value);
}

Real toF32(Real f64) {
  Type type = withElement(f64.value, f64.emitter->builder.getF32Type());
  return emit<arith::TruncFOp, Real>(f64.emitter, type, f64.value);
}

static Real computeWhere(Mask rare, function_ref<Real()> compute, Real usual) {
  OpBuilder &builder = usual.emitter->builder;
  Location loc = usual.emitter->loc;
  Value any = rare.value;
  if (isa<VectorType>(any.getType()))
    any = vector::ReductionOp::create(builder, loc, vector::CombiningKind::OR, any);
  // Without the hint, the register allocator spills around the call on the usual path too.
  Value never = arith::ConstantIntOp::create(builder, loc, 0, 1);
  any = LLVM::ExpectOp::create(builder, loc, any, never);
  auto branch =
      scf::IfOp::create(builder, loc, usual.value.getType(), any, /*withElseRegion=*/true);

  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  // The other lanes keep their usual result, so that no lane depends on its neighbours.
  scf::YieldOp::create(builder, loc, select(rare, compute(), usual).value);
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, loc, usual.value);
  return {usual.emitter, branch.getResult(0)};
}

Real callLibmWhere(Mask rare, StringRef name, Real x, Real usual) {
  return computeWhere(rare, [&] { return callEachLane(name, x); }, usual);
}

// While the quotient is exact as an integer, rounding makes it too large by one at most, and the
// fused product leaves a remainder that is exact either way.
Real fmod(Real a, Real b) {
  Real dividend = abs(a), divisor = abs(b), quotient = trunc(dividend / divisor);
  Real rest = fma(-quotient, divisor, dividend);
  Mask isExact = (quotient < a.pick(0x1p23, 0x1p52)) & (divisor < HUGE_VAL);
  return computeWhere(
      !isExact, [&] { return emit<arith::RemFOp, Real>(a.emitter, a.value, b.value); },
      copysign(select(rest < 0.0, rest + divisor, rest), a));
}

} // namespace llvmjit::inlined
