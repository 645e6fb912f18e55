// Scalar bodies. Most ops name theirs in TraceOps.td; comparisons and casts are spelled out here.

#include "Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

Type Scalars::registerType(DType type) const {
  return toElementType(builder.getContext(), type == DType::U8 ? DType::I8 : mathType(type));
}

Type Scalars::memoryType(DType type) const {
  bool isNative = type == DType::F32 || type == DType::F64;
  return isNative ? registerType(type) : builder.getIntegerType(8 * byteSize(type));
}

Value Scalars::create(StringRef name, ValueRange operands, Type type) const {
  return builder
      .create(loc, builder.getStringAttr(name), operands, type ? type : operands.back().getType())
      ->getResult(0);
}

Value Scalars::integer(Type type, int64_t value) const {
  return arith::ConstantOp::create(builder, loc, builder.getIntegerAttr(type, value));
}

Value Scalars::fromMemory(Value stored, DType type) const {
  Type f32 = builder.getF32Type(), i32 = builder.getI32Type();
  if (type == DType::Bool)
    return cast(stored, DType::U8, type);
  if (type == DType::F16)
    return create("arith.extf", create("arith.bitcast", stored, builder.getF16Type()), f32);
  if (type == DType::BF16)
    return create("arith.bitcast",
                  create("arith.shli", {create("arith.extui", stored, i32), integer(i32, 16)}),
                  f32);
  return stored;
}

Value Scalars::toMemory(Value value, DType type) const {
  Type i32 = builder.getI32Type(), stored = memoryType(type);
  if (type == DType::Bool)
    return create("arith.extui", value, stored);
  if (type == DType::F16)
    return create("arith.bitcast", create("arith.truncf", value, builder.getF16Type()), stored);
  if (type == DType::BF16)
    return create("arith.trunci",
                  create("arith.shrui", {create("arith.bitcast", value, i32), integer(i32, 16)}),
                  stored);
  return value;
}

// To nearest even, as c10::detail::round_to_nearest_even. The instruction for it flushes denormals.
Value Scalars::round(Value value, DType type) const {
  Type f32 = builder.getF32Type(), i32 = builder.getI32Type();
  if (type == DType::F16)
    return create("arith.extf", create("arith.truncf", value, builder.getF16Type()), f32);
  if (type != DType::BF16)
    return value;
  Value bits = create("arith.bitcast", value, i32);
  Value odd =
      create("arith.andi", {create("arith.shrui", {bits, integer(i32, 16)}), integer(i32, 1)});
  bits = create("arith.addi", {create("arith.addi", {bits, integer(i32, 0x7fff)}), odd});
  bits = create("arith.andi", {bits, integer(i32, -0x10000)});
  Value isNaN = compare(Predicate::ne, value, value, DType::F32);
  return create("arith.bitcast", create("arith.select", {isNaN, integer(i32, 0x7fc00000), bits}),
                f32);
}

Value Scalars::constant(TypedAttr value) const {
  Type type = registerType(toDType(value.getType()));
  if (auto real = dyn_cast<FloatAttr>(value))
    return arith::ConstantOp::create(builder, loc, FloatAttr::get(type, real.getValueAsDouble()));
  return arith::ConstantOp::create(
      builder, loc, IntegerAttr::get(type, llvm::cast<IntegerAttr>(value).getValue()));
}

Value Scalars::compare(Predicate predicate, Value a, Value b, DType type) const {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  static constexpr F onFloat[] = {F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  static constexpr I onSigned[] = {I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  static constexpr I onUnsigned[] = {I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge};
  auto which = static_cast<size_t>(predicate);
  if (isFloat(type))
    return arith::CmpFOp::create(builder, loc, onFloat[which], a, b);
  return arith::CmpIOp::create(builder, loc, (isUnsigned(type) ? onUnsigned : onSigned)[which], a,
                               b);
}

Value Scalars::cast(Value value, DType from, DType to) const {
  Type source = value.getType(), target = registerType(to);
  if (to == DType::Bool)
    return compare(Predicate::ne, value,
                   arith::ConstantOp::create(builder, loc, builder.getZeroAttr(source)), from);
  if (!isFloat(from) && isFloat(to))
    return round(create(isUnsigned(from) ? "arith.uitofp" : "arith.sitofp", value, target), to);
  // c10::convert goes through int64 for uint8, and the hardware through int32 for the others.
  if (isFloat(from) && !isFloat(to)) {
    DType through = to == DType::U8 || to == DType::I64 ? DType::I64 : DType::I32;
    return cast(create("arith.fptosi", value, registerType(through)), through, to);
  }
  bool widens = source.getIntOrFloatBitWidth() < target.getIntOrFloatBitWidth();
  if (source != target)
    value = create(widens ? selectByClass(from, "arith.extf", "arith.extsi", "arith.extui")
                          : selectByClass(from, "arith.truncf", "arith.trunci", "arith.trunci"),
                   value, target);
  return from == to ? value : round(value, to);
}

Value Scalars::apply(ElementwiseOpInterface op, ValueRange operands) const {
  DType from = typeOf(op->getOperand(0)).getDType(), to = typeOf(op->getResult(0)).getDType();
  if (auto comparison = dyn_cast<CompareOp>(*op))
    return compare(comparison.getPredicate(), operands[0], operands[1], from);
  if (isa<CastOp, CopyOp>(*op))
    return from == to ? operands[0] : cast(operands[0], from, to);
  if (isa<DivOp, RemOp>(*op) && !isFloat(to)) {
    // The lanes past the end of a vector load zeros, and dividing by those must not trap.
    Type type = operands[1].getType();
    Value isZero = compare(Predicate::eq, operands[1], integer(type, 0), to);
    Value divisor = create("arith.select", {isZero, integer(type, 1), operands[1]});
    return create(op.getScalarOpName(to), {operands[0], divisor});
  }
  Value result = create(op.getScalarOpName(to), operands);
  return isa<SelectOp>(*op) ? result : round(result, to);
}

Value Scalars::combine(Combiner combiner, Value stored, Value value, DType type) const {
  static constexpr const char *names[][3] = {
      {"arith.addf", "arith.addi", "arith.addi"},
      {"arith.mulf", "arith.muli", "arith.muli"},
      {"arith.maximumf", "arith.maxsi", "arith.maxui"},
      {"arith.minimumf", "arith.minsi", "arith.minui"},
      {"arith.maxnumf", "arith.maxsi", "arith.maxui"},
  };
  const auto &[onFloat, onSigned, onUnsigned] = names[static_cast<size_t>(combiner)];
  StringRef name = selectByClass(type, onFloat, onSigned, onUnsigned);
  if (isHalf(type))
    return toMemory(round(create(name, {fromMemory(stored, type), value}), type), type);
  return create(name, {stored, toMemory(value, type)});
}

} // namespace llvmjit
