// Folders, and the builders that apply them. None changes a bit of any result.

#include "Trace/Trace.h"
#include "llvmjit/Support/Bounds.h"

using namespace mlir;

namespace llvmjit::trace {
namespace {

/// Composed maps larger than this are left as two ops, so that no chain of reshapes blows up.
constexpr unsigned maxMapVariables = 64;

/// Whether every value of `from` is a value of `to`.
bool widens(DType from, DType to) {
  if (from == DType::Bool)
    return true;
  if (isFloat(from) != isFloat(to) || isUnsigned(to))
    return false;
  return byteSize(from) < byteSize(to);
}

bool isIdentity(const Exprs &map, const Exprs &sourceSizes, const Exprs &sizes) {
  if (sourceSizes != sizes)
    return false;
  for (unsigned dim = 0; dim < sizes.size(); ++dim)
    if (map[dim] != Expr::dim(dim) && (sizes[dim] != 1 || map[dim] != 0))
      return false;
  return true;
}

/// If `op` is a plain view, the map into its source of a reader of `sizes` that has `map`.
std::optional<Exprs> throughView(Operation *op, const Exprs &map, const Exprs &sizes) {
  auto view = dyn_cast_or_null<ReindexOp>(op);
  if (!view || view.getOtherwise() || !view.getIndices().empty())
    return std::nullopt;
  Exprs composed = compose(view.getMap(), map, sizes);
  unsigned variables = 0;
  for (const Expr &expr : composed)
    expr.forEachVariable([&](const Atom &) { ++variables; });
  return variables <= maxMapVariables ? std::optional(composed) : std::nullopt;
}

OpFoldResult ifSameType(Operation *op, Value replacement) {
  return replacement.getType() == op->getResult(0).getType() ? replacement : Value();
}

} // namespace

bool mayLeaveGraph(Operation *op) {
  auto call = dyn_cast<CallOp>(op);
  return isa<GuardOp, AssertOp>(op) || (call && (call.getUnpredictable() || call.getReruns()));
}

Exprs compose(const Exprs &outer, const Exprs &inner, const Exprs &sizes) {
  Exprs map;
  map.reserve(outer.size());
  for (const Expr &expr : outer)
    map.push_back(simplify(expr.substituteDims(inner), sizes));
  return map;
}

OpFoldResult SelectOp::fold(FoldAdaptor) {
  if (auto condition = getCondition().getDefiningOp<ConstantOp>()) {
    bool isTrue = !cast<IntegerAttr>(condition.getValue()).getValue().isZero();
    return ifSameType(*this, isTrue ? getOnTrue() : getOnFalse());
  }
  return getOnTrue() == getOnFalse() ? ifSameType(*this, getOnTrue()) : OpFoldResult();
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  auto inner = getInput().getDefiningOp<CastOp>();
  if (inner && widens(inner.getInput().getType().getDType(), inner.getType().getDType()) &&
      inner.getInput().getType() == getType())
    return inner.getInput();
  return ifSameType(*this, getInput());
}

OpFoldResult CopyOp::fold(FoldAdaptor) {
  Operation *source = getInput().getDefiningOp();
  if (isa_and_nonnull<CopyOp, ConstantOp, UndefinedOp>(source))
    return ifSameType(*this, getInput());
  return {};
}

OpFoldResult ReindexOp::fold(FoldAdaptor) {
  const Exprs &sizes = getType().getSizes(), &sourceSizes = getSource().getType().getSizes();
  bool changed = false;
  if (getOtherwise()) {
    for (auto [index, size] : llvm::zip(getMap(), sourceSizes))
      if (!isNonNegative(index, sizes) || !isNonNegative(size - 1 - index, sizes))
        return {};
    getOtherwiseMutable().clear();
    changed = true;
  }
  Operation *inner = getSource().getDefiningOp();
  if (std::optional<Exprs> map = throughView(inner, getMap(), sizes)) {
    setMap(*map);
    getSourceMutable().assign(inner->getOperand(0));
    changed = true;
  }
  if (getSource().getType() == getType() && isIdentity(getMap(), sizes, sizes))
    return getSource();
  return changed ? getResult() : Value();
}

OpFoldResult ReduceOp::fold(FoldAdaptor) {
  return getDims().empty() ? ifSameType(*this, getInput()) : OpFoldResult();
}

Exprs ContractOp::getSizes() {
  Exprs sizes = getType().getSizes();
  llvm::append_range(sizes, getTerms());
  return sizes;
}

void ContractOp::read(unsigned operand, Value tensor, const Exprs &map) {
  setOperand(operand, tensor);
  operand ? setRhsMap(map) : setLhsMap(map);
}

// The maps take in views, and see through the copies that eager makes to suit its own kernels.
OpFoldResult ContractOp::fold(FoldAdaptor) {
  bool changed = false;
  for (unsigned operand : {0, 1}) {
    while (Operation *source = getOperand(operand).getDefiningOp()) {
      std::optional<Exprs> map =
          isa<CopyOp>(source) ? getMap(operand) : throughView(source, getMap(operand), getSizes());
      if (!map)
        break;
      read(operand, source->getOperand(0), *map);
      changed = true;
    }
  }
  return changed ? getResult() : Value();
}

bool UpdateOp::overwritesAll() {
  return !getCombiner() &&
         isIdentity(getMap(), getType().getSizes(), getValue().getType().getSizes());
}

OpFoldResult UpdateOp::fold(FoldAdaptor) {
  if (getValue().getType().isEmpty())
    return ifSameType(*this, getDest());
  return !getType().isPlaced() && overwritesAll() ? ifSameType(*this, getValue()) : OpFoldResult();
}

// A placed result owns its memory, so two equal updates are not one.
void UpdateOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getVisible())
    effects.emplace_back(MemoryEffects::Write::get());
  else
    effects.emplace_back(MemoryEffects::Allocate::get(), (*this)->getOpResult(0));
}

TypedAttr getIdentity(Combiner combiner, Type type) {
  bool isMin = combiner == Combiner::min;
  bool isArithmetic = combiner == Combiner::sum || combiner == Combiner::prod;
  int neutral = combiner == Combiner::prod;
  if (auto floatType = dyn_cast<FloatType>(type))
    return isArithmetic
               ? FloatAttr::get(type, neutral)
               : FloatAttr::get(type, APFloat::getInf(floatType.getFloatSemantics(), !isMin));
  unsigned width = type.getIntOrFloatBitWidth();
  if (isArithmetic)
    return IntegerAttr::get(type, APInt(width, neutral));
  if (isUnsigned(toDType(type)))
    return IntegerAttr::get(type, isMin ? APInt::getMaxValue(width) : APInt::getZero(width));
  return IntegerAttr::get(type, isMin ? APInt::getSignedMaxValue(width)
                                      : APInt::getSignedMinValue(width));
}

StringRef getCombiningOpName(Combiner combiner) {
  static constexpr StringLiteral names[] = {"trace.add", "trace.mul", "trace.maximum",
                                            "trace.minimum", ""};
  return names[static_cast<int>(combiner)];
}

Value createConstant(OpBuilder &builder, Location loc, TypedAttr value) {
  return ConstantOp::create(builder, loc, TensorType::get({}, value.getType()), value);
}

Value createElementwise(OpBuilder &builder, Location loc, StringRef name, ValueRange operands,
                        Type elementType, ArrayRef<NamedAttribute> attributes) {
  Value widest = *llvm::max_element(
      operands, [](Value a, Value b) { return typeOf(a).getRank() < typeOf(b).getRank(); });
  Type type = TensorType::get(builder.getContext(), typeOf(widest).getSizesAttr(), elementType, {});
  Operation *op = builder.create(loc, builder.getStringAttr(name), operands, type, attributes);
  SmallVector<OpFoldResult, 1> folded;
  if (failed(op->fold(folded)) || folded.empty())
    return op->getResult(0);
  op->erase();
  return cast<Value>(folded.front());
}

Value createCast(OpBuilder &builder, Location loc, Value input, DType type) {
  if (typeOf(input).getDType() == type)
    return input;
  return createElementwise(builder, loc, CastOp::getOperationName(), input,
                           toElementType(builder.getContext(), type));
}

Value createReindex(OpBuilder &builder, Location loc, Value source, const Exprs &sizes,
                    const Exprs &map, ValueRange indices, Value otherwise) {
  TensorType sourceType = typeOf(source);
  auto type = TensorType::get(sizes, sourceType.getElementType());
  if (otherwise && sourceType.isEmpty())
    return createReindex(builder, loc, otherwise, sizes, identityMap(typeOf(otherwise).getRank()));
  if (type.isEmpty() || sourceType.isEmpty())
    return UndefinedOp::create(builder, loc, type);
  if (isIdentity(map, sourceType.getSizes(), sizes))
    return source;
  Exprs simplified = compose(map, identityMap(sizes.size()), sizes);
  return builder.createOrFold<ReindexOp>(loc, type, source, simplified, indices, otherwise);
}

Value createReduce(OpBuilder &builder, Location loc, Combiner combiner, Value input,
                   ArrayRef<int32_t> dims) {
  Exprs sizes = typeOf(input).getSizes();
  for (int32_t dim : llvm::reverse(dims))
    sizes.erase(sizes.begin() + dim);
  auto type = TensorType::get(sizes, typeOf(input).getElementType());
  return builder.createOrFold<ReduceOp>(loc, type, combiner, input, dims, nullptr);
}

Value createContract(OpBuilder &builder, Location loc, Value lhs, const Exprs &lhsMap, Value rhs,
                     const Exprs &rhsMap, const Exprs &sizes, size_t summed) {
  auto split = sizes.end() - ptrdiff_t(summed);
  Type element = toElementType(builder.getContext(), mathType(typeOf(lhs).getDType()));
  Exprs position = identityMap(sizes.size());
  return builder.createOrFold<ContractOp>(
      loc, TensorType::get(Exprs(sizes.begin(), split), element), lhs,
      compose(lhsMap, position, sizes), rhs, compose(rhsMap, position, sizes),
      Exprs(split, sizes.end()), nullptr);
}

} // namespace llvmjit::trace
